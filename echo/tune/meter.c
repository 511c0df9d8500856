#include "echo/tune/meter.h"

#include <math.h>

#include "base/util.h"

#define FADE_SECONDS 1.5
/* A pause is this much longer than the median step, and no mere hiccup. */
#define PAUSE_RATIO 8
#define PAUSE_MIN_SECONDS 0.1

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
    times->steps[times->count++ % PACE_STEPS] = (struct step_time){ (float)busy, (float)waited };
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

struct pace step_times_pace(const struct step_times *times, double waiting)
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
    if (!count)
        return (struct pace){ .stall = waiting > 0 };
    qsort(sorted, count, sizeof *sorted, compare_floats);
    double median = sorted[(count - 1) / 2], longest = MAX(PAUSE_RATIO * median, PAUSE_MIN_SECONDS);

    double busy = 0, waited = waiting;
    for (size_t back = 0; back < count; back++) {
        struct step_time step = step_before(times, back);
        busy += step.busy > longest ? median : step.busy;
        waited += step.waited;
    }
    busy = MAX(busy, 1e-9);
    return (struct pace){ count >= PACE_MIN_STEPS, busy / (double)count, waited / (busy + waited) };
}
