/* A feed carries out one trainer's plan. It fixes only the next few steps, so retunes act soon,
 * and claims the reads beyond them, so the source stays ahead. */
#pragma once
#include "base/map.h"
#include "daemon/flow/batch.h"
#include "echo/plan/plan.h"
#include "echo/tune/meter.h"

enum {
    STEPS_AHEAD = 4,
    SEEK_ROWS_AT_ONCE = 1 << 18, /* about a millisecond of replay */
};

struct connection;
struct job;

struct feed {
    struct list stream_link, job_link;
    struct stream *stream;
    struct job *job;               /* null once the trainer has left or failed */
    struct connection *connection; /* null once it has closed */
    pid_t pid;
    bool direct;
    int journal_fd; /* the trainer's copy of its job's journal */
    size_t journaled_shards;
    int64_t journal_rests_until;
    struct spool *spool; /* that it used last */
    bool has_sought;     /* and hasn't planned a step since */

    struct plan plan;
    struct use *uses;              /* a step's worth of scratch */
    uint64_t next_take, next_send; /* steps; the plan lags behind them while it seeks */
    uint32_t seeks;

    struct map claims;
    uint64_t claimed_until, fetched_until; /* read numbers */
    uint64_t expected_uses;                /* for claims that aren't planned yet */
    uint8_t expected_point;
    bool dormant; /* idle while memory is short, so nothing is kept for it */

    uint8_t *ring;
    unsigned slot_count;
    struct batch batches[WIRE_MAX_SLOTS];

    struct totals totals;
    struct step_times times;
    int64_t active_at, waiting_since;
};

/* Joins the job and greets the trainer. */
int feed_new(struct job *job, struct connection *connection, const struct order *order,
             uint64_t step, bool direct, struct feed **out, struct error *err);
/* Plans and delivers what it can. Frees a closed feed once no worker writes to its ring. */
void feed_pump(struct feed *feed);

/* These return false if the trainer has broken the protocol. */
bool feed_take(struct feed *feed, const struct trainer_message *message);
bool feed_release(struct feed *feed, uint32_t slot);
bool feed_seek(struct feed *feed, uint64_t step);
void feed_note_waiting(struct feed *feed);

/* Leaves the job. Batches in the trainer's hands stay as they are. */
void feed_leave(struct feed *feed);
/* The same, and tells the trainer why. */
void feed_fail(struct feed *feed, const struct error *err);
void feed_close(struct feed *feed);

/* 0 while an evaluation's length isn't known. */
uint64_t feed_epoch_steps(const struct feed *feed);
uint64_t feed_samples(const struct feed *feed);
/* The first step that isn't fixed yet. */
uint64_t feed_open_step(const struct feed *feed);
bool feed_is_waiting(const struct feed *feed);
/* Whether the trainer has asked for a batch lately. */
bool feed_is_active(const struct feed *feed, int64_t now);
struct pace feed_pace(const struct feed *feed, int64_t now);
/* How many reads it likes to have fetched or under way. */
uint64_t feed_read_window(const struct feed *feed);
