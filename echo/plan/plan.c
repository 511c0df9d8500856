#include "echo/plan/plan.h"

#include "base/error.h"

/* Between snapshots there are at least this many of both. These rows replay in some 25 ms. */
enum { SNAPSHOT_STEPS = 1024, SNAPSHOT_ROWS = 1 << 22 };

static int restart(struct plan *plan)
{
    const struct order *order = &plan->order;
    struct schedule *schedule = schedule_new(order->seed, order->batch_size, order_part(order));
    if (!schedule)
        return -ENOMEM;
    schedule_free(plan->schedule);
    plan->schedule = schedule;
    plan->step = order->origin.step;
    return 0;
}

int plan_init(struct plan *plan, const struct order *order, const struct retune_log *log)
{
    *plan = (struct plan){ .order = *order, .log = log };
    return order->shuffled ? restart(plan) : 0;
}

void plan_destroy(struct plan *plan)
{
    schedule_free(plan->schedule);
    plan->schedule = NULL;
}

static void apply_retunes(struct plan *plan)
{
    schedule_retune(plan->schedule, &retune_log_state(plan->log, plan->step)->settings);
}

int plan_next(struct plan *plan, struct use *rows)
{
    if (plan->schedule) {
        apply_retunes(plan);
        TRY(schedule_next(plan->schedule, rows));
        plan->step++;
        return (int)plan->order.batch_size;
    }
    uint64_t first = plan_reads(plan);
    uint64_t end = order_eval_start(&plan->order, ++plan->step);
    for (uint64_t read = first; read < end; read++)
        rows[read - first] = (struct use){ .read = read, .count = 1, .point = AFTER_DECODE };
    return (int)(end - first);
}

int plan_seek(struct plan *plan, uint64_t step, uint64_t effort)
{
    if (!plan->schedule) {
        plan->step = step;
        return 0;
    }
    if (step < plan->step)
        TRY(restart(plan));
    for (; effort && plan->step < step; effort--) {
        size_t next = retune_log_count_through(plan->log, plan->step);
        uint64_t until = next < plan->log->count ? MIN(plan->log->retunes[next].step, step) : step;
        apply_retunes(plan);
        if (schedule_skip(plan->schedule, until - plan->step))
            plan->step = until;
        else
            TRY(plan_next(plan, NULL));
    }
    return 0;
}

uint64_t plan_reads(const struct plan *plan)
{
    return plan->schedule ? schedule_reads(plan->schedule)
                          : order_eval_start(&plan->order, plan->step);
}

static uint64_t retunes_before(const struct retune_log *log, uint64_t step)
{
    return step ? retune_log_count_through(log, step - 1) : 0;
}

bool snapshot_serves(const struct snapshot *snapshot, const struct retune_log *log, uint64_t step)
{
    return snapshot->bytes && snapshot->step <= step &&
           snapshot->retunes == retunes_before(log, snapshot->step);
}

void plan_renew_snapshot(const struct plan *plan, struct snapshot *snapshot)
{
    const struct order *order = &plan->order;
    uint64_t since =
        plan->step -
        (snapshot_serves(snapshot, plan->log, plan->step) ? snapshot->step : order->origin.step);
    /* Saving goes through the whole buffer, and should cost little beside planning. */
    uint64_t buffer = retune_log_state(plan->log, plan->step)->settings.buffer;
    if (!plan->schedule || since < SNAPSHOT_STEPS ||
        since * order->batch_size < MAX(SNAPSHOT_ROWS, 256 * buffer))
        return;
    struct snapshot fresh = { .step = plan->step,
                              .retunes = retunes_before(plan->log, plan->step) };
    fresh.length = schedule_save(plan->schedule, &fresh.bytes);
    if (!fresh.bytes)
        return;
    free(snapshot->bytes);
    *snapshot = fresh;
}

int plan_jump(struct plan *plan, const struct snapshot *snapshot)
{
    struct plan there = { .order = plan->order, .log = plan->log };
    if (!plan->order.shuffled || snapshot->step <= plan->order.origin.step)
        return -EINVAL;
    TRY(restart(&there));
    there.step = snapshot->step - 1;
    apply_retunes(&there);
    int result = schedule_load(there.schedule, ++there.step - plan->order.origin.step,
                               snapshot->bytes, snapshot->length);
    plan_destroy(result < 0 ? &there : plan);
    if (result == 0)
        *plan = there;
    return result;
}
