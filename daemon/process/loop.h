/* One loop for descriptors and timers, and the lock that guards all of the daemon's state. The
 * loop holds it while it runs handlers. Another thread takes it to act as the loop would, but may
 * not remove a watch. With nothing to do, the loop sleeps. */
#pragma once
#include <stdint.h>

#include "base/error.h"
#include "daemon/process/timers.h"

struct loop;

struct watch {
    int fd;
    void (*ready)(struct watch *watch, uint32_t epoll_events);
};

int loop_new(struct loop **out, struct error *err);
void loop_free(struct loop *loop);
/* Returns after loop_stop. */
void loop_run(struct loop *loop);
void loop_stop(struct loop *loop);
void loop_lock(struct loop *loop);
void loop_unlock(struct loop *loop);
struct timers *loop_timers(struct loop *loop);

/* Starts watching, or changes the events. Returns 0 or a negative errno. */
int loop_watch(struct loop *loop, struct watch *watch, uint32_t epoll_events);
/* Only from the watch's own handler, or once the loop has stopped. */
void loop_unwatch(struct loop *loop, struct watch *watch);
