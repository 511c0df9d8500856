/* A job is one training run: its ranks on this daemon, their shared retunes, and their tuner.
 * It ends when its last trainer leaves. */
#pragma once
#include "daemon/daemon.h"
#include "daemon/feed.h"
#include "echo/plan/tuner.h"

struct job {
    struct list link;
    struct stream *stream;
    char name[NAME_BYTES];
    struct list feeds;
    uint32_t world_size;
    struct retune_log log;

    struct totals totals;
    struct average fresh_rate, delivered_rate;
    struct tuner tuner;
    int64_t observed_at;
};

/* Finds or starts the trainer's job, and gives it a feed. */
int job_attach(struct daemon *daemon, struct connection *connection,
               const struct attach_message *message, struct feed **out, struct error *err);
void job_free_if_empty(struct job *job);

/* The first step that none of the job's ranks has fixed yet. */
uint64_t job_open_step(const struct job *job);
/* The settings of the steps that are being planned now. */
const struct echo_state *job_echo(const struct job *job);
/* Makes sure that job_retune at this step will work. -1 stands for the open step. */
int job_prepare_retune(struct job *job, int64_t step, struct error *err);
/* Does nothing if the retune would change nothing. */
void job_retune(struct job *job, const struct retune *retune);
/* Lets the meters and the tuner see how the job is doing. */
void job_observe(struct job *job, int64_t now);
