/* Turns raw timings into recent figures. It has no clock: callers pass the time. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* A quotient of two running totals, such as seconds per sample, that favours the last seconds. */
struct average {
    double sum, weight;
    double seen_sum, seen_weight;
    int64_t updated_at;
};

/* Takes in what the totals have gained. Old data fades only while at least `least_weight` is left,
 * so that rare events still give a steady figure. */
void average_update(struct average *average, int64_t now, double total_sum, double total_weight,
                    double least_weight);
/* Updates an average of `total` per second. */
void average_update_rate(struct average *average, int64_t now, double total);
void average_forget(struct average *average);

static inline double average_or(const struct average *average, double fallback)
{
    return average->weight > 0 ? average->sum / average->weight : fallback;
}

/* Images differ tenfold in cost, so a mean needs this many. */
#define STEADY_SAMPLES 500

/* A pace is known after the first few steps. It covers the longer of the two windows. */
enum { PACE_STEPS = 256, PACE_MIN_STEPS = 8, PACE_WINDOW_STEPS = 32 };
#define PACE_WINDOW_SECONDS 3.0
/* A cycle is a burst of batches and the long step that works through them. Long steps that are
 * further apart than this are pauses. */
enum { MAX_CYCLE_STEPS = 64 };

/* A trainer's latest steps. */
struct step_times {
    struct step_time {
        float busy, waited; /* seconds */
        float transforming; /* the part of `busy` that it waited for its own work on the batch */
    } steps[PACE_STEPS];
    uint64_t count;
};

struct pace {
    bool known;
    bool tentative;      /* the run is too young to tell whether its steps come in cycles */
    double step;         /* seconds that a step takes when it doesn't wait */
    double stall;        /* share of the time spent waiting */
    double transforming; /* share of the time spent waiting for the trainer's own work on batches */
    /* Where steps come in cycles, their mean length and the seconds of waiting a step; else 0. */
    double burst, wait;
};

void step_times_add(struct step_times *times, double busy, double waited);
/* Says what part of the latest step's `busy` was a wait for the trainer's own work on the batch. */
void step_times_note_transform(struct step_times *times, double seconds);
/* Covers whole cycles, and leaves out pauses, as for validation or a checkpoint. `waiting` is the
 * wait now in progress. */
struct pace step_times_pace(const struct step_times *times, double waiting);
/* Takes one rank's pace into its job's, which starts zeroed. */
void pace_add_rank(struct pace *job, const struct pace *rank);
