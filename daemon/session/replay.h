/* A saved state at another world size needs its old plan replayed, to find how far the pass had
 * come. That can take seconds, so it goes in slices between the loop's other work. */
#pragma once
#include "daemon/session/checkpoint.h"

struct replay {
    struct checkpoint state;
    struct plan plan;
};

/* Empties the state. Call replay_free afterwards, whatever the result. */
int replay_new(struct checkpoint *state, struct replay **out, struct error *err);
void replay_free(struct replay *replay);
int replay_advance(struct replay *replay, struct error *err);

static inline bool replay_is_done(const struct replay *replay)
{
    return replay->plan.step == replay->state.step;
}
