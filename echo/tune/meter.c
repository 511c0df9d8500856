#include "echo/tune/meter.h"

#include <math.h>

#include "base/util.h"

#define FADE_SECONDS 1.5
/* A pause is this much longer than the median step, and no mere hiccup. */
#define PAUSE_RATIO 8
#define PAUSE_MIN_SECONDS 0.1
/* Cycles whose steps differ by less than this are alike. */
#define ALIKE_RATIO 2
enum { MIN_CYCLES = 3, WINDOW_CYCLES = 5 };

void average_update(struct average *average, int64_t now, double total_sum, double total_weight,
                    double least_weight)
{
    double gained = total_weight - average->seen_weight;
    double keep = exp((double)(average->updated_at - now) / SECOND / FADE_SECONDS);
    if (average->weight > 0)
        keep = CLAMP((least_weight - gained) / average->weight, keep, 1);
    average->sum = average->sum * keep + total_sum - average->seen_sum;
    average->weight = average->weight * keep + gained;
    average->seen_sum = total_sum;
    average->seen_weight = total_weight;
    average->updated_at = now;
}

void average_update_rate(struct average *average, int64_t now, double total)
{
    double seconds = (double)now / SECOND;
    if (!average->updated_at)
        average->seen_weight = seconds;
    average_update(average, now, total, seconds, 0);
}

void average_forget(struct average *average)
{
    average->sum = average->weight = 0;
}

void step_times_add(struct step_times *times, double busy, double waited)
{
    times->steps[times->count++ % PACE_STEPS] = (struct step_time){ (float)busy, (float)waited, 0 };
}

void step_times_note_transform(struct step_times *times, double seconds)
{
    times->steps[(times->count - 1) % PACE_STEPS].transforming = (float)seconds;
}

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static struct step_time step_before(const struct step_times *times, size_t back)
{
    return times->steps[(times->count - 1 - back) % PACE_STEPS];
}

/* Consecutive steps, summed. */
struct run {
    double steps, busy, waited, transforming;
};

static void run_add(struct run *run, struct run more)
{
    *run = (struct run){ run->steps + more.steps, run->busy + more.busy, run->waited + more.waited,
                         run->transforming + more.transforming };
}

static struct run run_of(struct step_time step)
{
    return (struct run){ 1, step.busy, step.waited, step.transforming };
}

static double run_step(const struct run *run)
{
    return MAX(run->busy, 1e-9) / run->steps;
}

static int compare_runs(const void *left, const void *right)
{
    double a = run_step(left), b = run_step(right);
    return (a > b) - (a < b);
}

static struct pace run_pace(const struct run *run, double waiting)
{
    double time = MAX(run->busy, 1e-9) + run->waited + waiting;
    return (struct pace){ .known = run->steps >= PACE_MIN_STEPS,
                          .step = run_step(run),
                          .stall = (run->waited + waiting) / time,
                          .transforming = run->transforming / time };
}

/* The latest steps, each pause among them taken as a median step. */
static struct run recent_steps(const struct step_times *times)
{
    float sorted[PACE_STEPS];
    size_t count = 0, available = MIN(times->count, PACE_STEPS);
    /* A long step fills only part of the window, so that a pause can't crowd out the rest. */
    for (double span = 0;
         count < available && (span < PACE_WINDOW_SECONDS || count < PACE_WINDOW_STEPS); count++) {
        struct step_time step = step_before(times, count);
        sorted[count] = step.busy;
        span += MIN(step.busy, PACE_WINDOW_SECONDS / PACE_WINDOW_STEPS) + step.waited;
    }
    qsort(sorted, count, sizeof *sorted, compare_floats);
    double median = sorted[(count - 1) / 2], longest = MAX(PAUSE_RATIO * median, PAUSE_MIN_SECONDS);

    struct run run = { 0 };
    for (size_t back = 0; back < count; back++) {
        struct run step = run_of(step_before(times, back));
        run_add(&run, step.busy > longest ? (struct run){ 1, median, step.waited, 0 } : step);
    }
    return run;
}

/* Splits the latest steps into whole cycles, each closed by a step longer than `threshold`. */
static size_t split_cycles(const struct step_times *times, double threshold, struct run *cycles)
{
    size_t count = 0, available = MIN(times->count, PACE_STEPS);
    struct run cycle = { 0 }, all = { 0 };
    bool whole = false; /* the steps since the latest long one are not */
    for (size_t back = 0; back < available; back++) {
        struct step_time step = step_before(times, back);
        if (step.busy > threshold) {
            if (whole) {
                cycles[count++] = cycle;
                run_add(&all, cycle);
            }
            if (count >= WINDOW_CYCLES && all.steps >= PACE_WINDOW_STEPS &&
                all.busy + all.waited >= PACE_WINDOW_SECONDS)
                return count;
            cycle = (struct run){ 0 };
            whole = true;
        }
        run_add(&cycle, run_of(step));
        if (cycle.steps > MAX_CYCLE_STEPS)
            return count;
    }
    if (whole && times->count <= PACE_STEPS)
        cycles[count++] = cycle; /* it began with the run */
    return count;
}

/* Sums the cycles that hold no pause. Returns their number, or 0 if the long steps are irregular.
 */
static size_t sum_cycles(struct run *cycles, size_t count, struct run *sum)
{
    size_t summed = 0, alike = 0;
    qsort(cycles, count, sizeof *cycles, compare_runs);
    for (size_t i = 0; i < count; i++) {
        const struct run *usual = &cycles[(count - 1) / 2];
        double ratio = run_step(&cycles[i]) / run_step(usual);
        alike +=
            cycles[i].steps == usual->steps || (ratio < ALIKE_RATIO && ratio * ALIKE_RATIO > 1);
        if (ratio < ALIKE_RATIO) {
            run_add(sum, cycles[i]);
            summed++;
        }
    }
    return alike >= MIN_CYCLES ? summed : 0;
}

struct pace step_times_pace(const struct step_times *times, double waiting)
{
    float sorted[PACE_STEPS];
    size_t count = MIN(times->count, PACE_STEPS);
    if (!count)
        return (struct pace){ .stall = waiting > 0 };
    for (size_t back = 0; back < count; back++)
        sorted[back] = step_before(times, back).busy;
    qsort(sorted, count, sizeof *sorted, compare_floats);
    /* Beside the long steps that recur, a hiccup within a burst closes no cycle. */
    double median = sorted[(count - 1) / 2], recurring = sorted[count - MIN(count, MIN_CYCLES)];
    double threshold = MAX(PAUSE_RATIO * median, recurring / PAUSE_RATIO);

    struct run cycles[PACE_STEPS], run = { 0 };
    size_t found = split_cycles(times, threshold, cycles), summed = sum_cycles(cycles, found, &run);
    bool bursts = summed && run_step(&run) > ALIKE_RATIO * median;
    if (!bursts)
        run = recent_steps(times);
    struct pace pace = run_pace(&run, waiting);
    if (bursts) {
        pace.known = times->count >= PACE_MIN_STEPS;
        pace.burst = run.steps / (double)summed;
        pace.wait = run.waited / run.steps;
    }
    bool explained = !found || (bursts && summed == found);
    pace.tentative = times->count < (explained ? 1 : MIN_CYCLES) * MAX_CYCLE_STEPS;
    return pace;
}

/* One rank's wait shows as work on the others, so the quickest tells the true step time, and the
 * one that waits most tells the stall. */
void pace_add_rank(struct pace *job, const struct pace *rank)
{
    struct pace both = rank->known && (!job->known || rank->step < job->step) ? *rank : *job;
    both.stall = MAX(job->stall, rank->stall);
    both.transforming = MAX(job->transforming, rank->transforming);
    *job = both;
}
