/* Timers, and the clock that they go by. They make no system call, so whoever owns them decides
 * what time it is and when they fire. Only the holder of the loop's lock may touch them. */
#pragma once
#include <stdint.h>

#include "base/list.h"

struct timer {
    struct list link;
    int64_t due;
    void (*fire)(struct timer *timer);
};

struct timers {
    struct list pending; /* soonest first */
    int64_t (*now)(void);
};

void timers_init(struct timers *timers, int64_t (*now)(void));
/* Fires those that are due. Any that come due meanwhile wait for the next call, so long work can
 * yield by asking again. */
void timers_fire(struct timers *timers);
/* When the first is due, which is at least 1, or 0 if there is none. */
int64_t timers_next(const struct timers *timers);

void timer_init(struct timer *timer, void (*fire)(struct timer *timer));
/* Makes the timer fire no later than `due`. 0 means after the present round of events. */
void timer_request(struct timers *timers, struct timer *timer, int64_t due);
void timer_cancel(struct timer *timer);

static inline bool timer_is_pending(const struct timer *timer)
{
    return !list_empty(&timer->link);
}
