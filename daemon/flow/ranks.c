/* What a job's trainers on this daemon do together. */
#include "daemon/flow/trainer.h"

static bool is_first_of_its_rank(const struct trainer *trainer)
{
    LIST_EACH (const struct trainer, other, &trainer->ranks->trainers, ranks_link)
        if (other->plan.order.rank == trainer->plan.order.rank)
            return other == trainer;
    return false;
}

unsigned ranks_count(const struct ranks *ranks)
{
    unsigned count = 0;
    LIST_EACH (const struct trainer, trainer, &ranks->trainers, ranks_link)
        count += is_first_of_its_rank(trainer);
    return count;
}

uint64_t ranks_open_step(const struct ranks *ranks)
{
    uint64_t step = ranks->replicated_until;
    LIST_EACH (const struct trainer, trainer, &ranks->trainers, ranks_link)
        step = MAX(step, MAX(trainer->plan.step, trainer->next_take));
    return step;
}

const struct echo_state *ranks_echo(const struct ranks *ranks)
{
    return retune_log_state(&ranks->log, ranks_open_step(ranks));
}

static bool follows_another(const struct trainer *trainer)
{
    LIST_EACH (const struct trainer, other, &trainer->ranks->trainers, ranks_link)
        if (other->plan.step < other->next_take && other->next_take == trainer->next_take)
            return other != trainer;
    return false;
}

int ranks_seek(struct trainer *trainer)
{
    struct plan *plan = &trainer->plan;
    struct snapshot *snapshot = &trainer->ranks->snapshot;
    if (follows_another(trainer))
        return 0;
    if (snapshot->step > plan->step && snapshot_serves(snapshot, plan->log, trainer->next_take))
        TRY(plan_jump(plan, snapshot));
    TRY(plan_seek(plan, trainer->next_take, divide_up(SEEK_ROWS_AT_ONCE, plan->order.batch_size)));
    if (plan->step == trainer->next_take)
        plan_renew_snapshot(plan, snapshot);
    flow_wake(trainer->flow);
    return 0;
}

void ranks_note_step(const struct trainer *trainer)
{
    struct ranks *ranks = trainer->ranks;
    if (trainer == LIST_FIRST(&ranks->trainers, struct trainer, ranks_link))
        plan_renew_snapshot(&trainer->plan, &ranks->snapshot);
}
