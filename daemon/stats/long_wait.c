#include "daemon/stats/long_wait.h"

#include "base/log.h"
#include "daemon/flow/trainer.h"

#define LONG_WAIT_NS (5 * SECOND)

static int64_t longest_wait(const struct flow *flow, int64_t now)
{
    int64_t longest = -1;
    LIST_EACH (const struct trainer, trainer, &flow->trainers, flow_link)
        if (trainer->ranks && trainer_is_waiting(trainer))
            longest = MAX(longest, now - trainer->waiting_since);
    return longest;
}

bool long_wait_describe(const struct flow *flow, int64_t now, struct error *what)
{
    const struct intake *intake = flow->intake;
    int64_t waited = longest_wait(flow, now);
    if (waited < LONG_WAIT_NS)
        return false;
    error_set(what, ETIMEDOUT, "a trainer has waited %jd seconds for a batch",
              (intmax_t)(waited / SECOND));
    bool explained = intake->ops->explain_wait && intake->ops->explain_wait(intake, what);
    if (!explained && intake->limit)
        error_set(what, ETIMEDOUT, "%s, and read_limit is %ju bytes a second", what->message,
                  (uintmax_t)intake->limit);
    return true;
}

static void check(struct timer *timer)
{
    const struct flow *flow = CONTAINER_OF(timer, struct long_wait, timer)->flow;
    struct error what;
    int64_t now = flow_now(flow), waited = longest_wait(flow, now);
    if (long_wait_describe(flow, now, &what))
        log_warning("stream %s: %s", flow->name, what.message);
    /* Reports come ever more rarely. */
    if (waited >= 0)
        timer_request(flow->host->timers, timer,
                      now + (waited < LONG_WAIT_NS ? LONG_WAIT_NS - waited : 3 * waited));
}

void long_wait_init(struct long_wait *wait, const struct flow *flow)
{
    wait->flow = flow;
    timer_init(&wait->timer, check);
}

void long_wait_watch(struct long_wait *wait)
{
    timer_request(wait->flow->host->timers, &wait->timer, flow_now(wait->flow) + LONG_WAIT_NS);
}
