/* A job is one training run: its ranks on this daemon, their shared retunes, and their tuner.
 * It ends when its last trainer leaves. */
#pragma once
#include <jansson.h>

#include "daemon/control/daemon.h"
#include "daemon/flow/trainer.h"
#include "echo/tune/tuner.h"

struct job {
    struct list link;
    struct stream *stream;
    char name[NAME_BYTES];
    uid_t user; /* two users' jobs of one name are two jobs */
    struct list feeds;
    struct order order; /* but for the rank */
    struct retune_log log;
    json_t *journal;       /* the log, as states hold it */
    int64_t *shard_counts; /* from saved states, with -1 for unknown; or null */
    /* Ranks load a state one by one. Until the last has, two jobs go by one name, and this tells
     * them apart: 0 for a job that began afresh, else a hash of its state. */
    uint64_t lineage;

    struct totals totals;
    struct average fresh_rate, delivered_rate;
    struct tuner tuner;
    int64_t observed_at;
};

struct replay;
enum { JOB_NEEDS_REPLAY = 1 };

/* Finds or starts the trainer's job, and gives it a feed. `state` is a saved one, or null. After
 * JOB_NEEDS_REPLAY, advance `*replay`, which starts out null, and call again. */
int job_attach(struct daemon *daemon, struct connection *connection,
               const struct attach_message *message, const char *state, struct replay **replay,
               struct feed **out, struct error *err);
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
