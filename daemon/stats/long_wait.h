/* A read that hangs may yet return, as when a file server comes back, so it is no error. But a
 * trainer that waits for long is reported, with the file that it waits for. */
#pragma once
#include "daemon/flow/flow.h"

struct long_wait {
    const struct flow *flow;
    struct timer timer; /* its owner cancels it at the end */
};

void long_wait_init(struct long_wait *wait, const struct flow *flow);
/* Call it when a trainer starts to wait. */
void long_wait_watch(struct long_wait *wait);
/* Says what has kept a trainer waiting, or returns false if none has waited for long. */
bool long_wait_describe(const struct flow *flow, int64_t now, struct error *what);
