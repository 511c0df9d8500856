#include "daemon/process/timers.h"

void timers_init(struct timers *timers, int64_t (*now)(void))
{
    list_init(&timers->pending);
    timers->now = now;
}

void timers_fire(struct timers *timers)
{
    int64_t now = timers->now();
    struct list due;
    list_init(&due);
    for (struct timer *timer;
         (timer = LIST_FIRST(&timers->pending, struct timer, link)) && timer->due <= now;) {
        list_remove(&timer->link);
        list_append(&due, &timer->link);
    }
    for (struct timer *timer; (timer = LIST_FIRST(&due, struct timer, link));) {
        list_remove(&timer->link);
        timer->fire(timer);
    }
}

int64_t timers_next(const struct timers *timers)
{
    const struct timer *first = LIST_FIRST(&timers->pending, struct timer, link);
    return first ? MAX(first->due, 1) : 0;
}

void timer_init(struct timer *timer, void (*fire)(struct timer *timer))
{
    list_init(&timer->link);
    timer->fire = fire;
}

void timer_request(struct timers *timers, struct timer *timer, int64_t due)
{
    if (timer_is_pending(timer) && timer->due <= due)
        return;
    list_remove(&timer->link);
    timer->due = due;
    struct list *later = timers->pending.next;
    while (later != &timers->pending && CONTAINER_OF(later, struct timer, link)->due <= due)
        later = later->next;
    list_append(later, &timer->link);
}

void timer_cancel(struct timer *timer)
{
    list_remove(&timer->link);
}
