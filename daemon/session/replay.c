#include "daemon/session/replay.h"

int replay_new(struct checkpoint *state, struct replay **out, struct error *err)
{
    struct replay *replay = *out = calloc(1, sizeof *replay);
    if (!replay)
        return fail_memory(err);
    replay->state = *state;
    *state = (struct checkpoint){ 0 };
    const struct snapshot *snapshot = &replay->state.snapshot;
    if (plan_init(&replay->plan, &replay->state.order, &replay->state.log) < 0 ||
        (snapshot->bytes && plan_jump(&replay->plan, snapshot) < 0))
        return fail_memory(err);
    return 0;
}

void replay_free(struct replay *replay)
{
    if (!replay)
        return;
    plan_destroy(&replay->plan);
    checkpoint_free(&replay->state);
    free(replay);
}

int replay_advance(struct replay *replay, struct error *err)
{
    uint64_t effort = divide_up(SEEK_ROWS_AT_ONCE, replay->plan.order.batch_size);
    return plan_seek(&replay->plan, replay->state.step, effort) < 0 ? fail_memory(err) : 0;
}
