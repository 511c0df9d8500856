#include "daemon/flow/intake.h"

#include "base/invariant.h"

void intake_set_limit(struct intake *intake, uint64_t limit)
{
    intake->inputs.limit = intake->limit = limit;
    intake->inputs.paid_until = flow_now(intake->flow);
    flow_wake(intake->flow);
}

void intake_note_flight(struct intake *intake, bool starts)
{
    ASSERT(starts || intake->in_flight);
    if (starts && !intake->in_flight++)
        intake->busy_since = flow_now(intake->flow);
    if (!starts && !--intake->in_flight)
        intake->busy_ns += flow_now(intake->flow) - intake->busy_since;
}

int64_t intake_busy_ns(const struct intake *intake, int64_t now)
{
    return intake->busy_ns + (intake->in_flight ? now - intake->busy_since : 0);
}
