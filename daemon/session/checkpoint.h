/* Trainers' saved states. Each trainer has a file to which the daemon appends its job's retunes, so
 * it can save its state, or attach again, with no daemon there. docs/resume.md has the format. */
#pragma once
#include "daemon/session/job.h"

/* A state that has been checked against the stream and the trainer who brought it. */
struct saved_state {
    uint64_t lineage;
    uint64_t step;
    uint64_t reads;     /* before that step; known only after a replay */
    struct order order; /* at the world size of the time */
    struct retune_log log;
    json_t *journal, *shards;
};

/* Call saved_state_free afterwards, whatever the result. */
int state_parse(const char *text, const struct stream *stream, const struct order *order,
                struct saved_state *state, struct error *err);
void saved_state_free(struct saved_state *state);
/* Gives a new job the state's log and origin. At another world size it needs `reads`. */
int state_restore(struct saved_state *state, struct job *job, struct error *err);
int state_take_shard_counts(const struct saved_state *state, struct job *job, struct error *err);
/* The step at which the trainer goes on, in a job of the state's lineage. */
uint64_t state_step(const struct saved_state *state, const struct job *job);

int state_begin_journal(struct job *job, const struct echo_settings *initial, struct error *err);
void state_record_retune(struct job *job, const struct retune *retune);
/* Sends the trainer a new journal, if more shards have been counted. With those counts, a resume
 * reads only the shards that it needs. */
void state_refresh_journal(struct feed *feed);
/* These return a descriptor for the trainer. */
int state_open_journal(const struct job *job, struct error *err);
int state_open_definition(const struct job *job, struct error *err);
