/* Reads the states that trainers have saved, and starts jobs from them. */
#pragma once
#include "daemon/session/job.h"

/* A state that has been checked against the stream and the trainer who brought it. */
struct checkpoint {
    uint64_t lineage;
    uint64_t step;
    uint64_t reads;     /* before that step; known only after a replay */
    struct order order; /* at the world size of the time */
    struct retune_log log;
    struct snapshot snapshot;
    json_t *journal, *shards;
};

/* Call checkpoint_free afterwards, whatever the result. */
int checkpoint_parse(const char *text, const struct stream *stream, const struct order *order,
                     struct checkpoint *state, struct error *err);
void checkpoint_free(struct checkpoint *state);
/* Gives a new job the state's log and origin. At another world size it needs `reads`. */
int checkpoint_restore(struct checkpoint *state, struct job *job, struct error *err);
/* The step at which the trainer goes on, in a job of the state's lineage. */
uint64_t checkpoint_step(const struct checkpoint *state, const struct job *job);
