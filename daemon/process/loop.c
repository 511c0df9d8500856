#include "daemon/process/loop.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

enum { EVENTS_AT_ONCE = 64 };

struct loop {
    /* Whoever waits for the lock holds the gate, so a busy loop can't starve the API. */
    pthread_mutex_t gate, lock;
    int epoll_fd;
    struct watch clock;
    int64_t clock_due; /* 0 while it isn't set */
    struct timers timers;
    bool stopped;
};

static void clock_ready(struct watch *watch, uint32_t events)
{
    (void)events;
    uint64_t expirations;
    if (read(watch->fd, &expirations, sizeof expirations) > 0)
        CONTAINER_OF(watch, struct loop, clock)->clock_due = 0;
}

int loop_new(struct loop **out, struct error *err)
{
    struct loop *loop = calloc(1, sizeof *loop);
    if (!loop)
        return fail_memory(err);
    pthread_mutex_init(&loop->gate, NULL);
    pthread_mutex_init(&loop->lock, NULL);
    timers_init(&loop->timers, now_ns);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    loop->clock.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    loop->clock.ready = clock_ready;
    if (loop->epoll_fd < 0 || loop->clock.fd < 0 || loop_watch(loop, &loop->clock, EPOLLIN) < 0) {
        error_set(err, errno, "cannot set up the event loop: %m");
        loop_free(loop);
        return error_result(err);
    }
    *out = loop;
    return 0;
}

void loop_free(struct loop *loop)
{
    if (!loop)
        return;
    close_fd(&loop->epoll_fd);
    close_fd(&loop->clock.fd);
    pthread_mutex_destroy(&loop->gate);
    pthread_mutex_destroy(&loop->lock);
    free(loop);
}

void loop_lock(struct loop *loop)
{
    pthread_mutex_lock(&loop->gate);
    pthread_mutex_lock(&loop->lock);
    pthread_mutex_unlock(&loop->gate);
}

void loop_unlock(struct loop *loop)
{
    int64_t due = timers_next(&loop->timers);
    if (due && (!loop->clock_due || due < loop->clock_due)) {
        struct itimerspec when = { .it_value = { due / SECOND, due % SECOND } };
        timerfd_settime(loop->clock.fd, TFD_TIMER_ABSTIME, &when, NULL);
        loop->clock_due = due;
    }
    pthread_mutex_unlock(&loop->lock);
}

struct timers *loop_timers(struct loop *loop)
{
    return &loop->timers;
}

void loop_run(struct loop *loop)
{
    loop_lock(loop);
    while (!loop->stopped) {
        struct epoll_event events[EVENTS_AT_ONCE];
        loop_unlock(loop);
        int count = epoll_wait(loop->epoll_fd, events, EVENTS_AT_ONCE, -1);
        loop_lock(loop);
        for (int i = 0; i < count; i++) {
            struct watch *watch = events[i].data.ptr;
            watch->ready(watch, events[i].events);
        }
        timers_fire(&loop->timers);
    }
    loop_unlock(loop);
}

void loop_stop(struct loop *loop)
{
    loop->stopped = true;
}

int loop_watch(struct loop *loop, struct watch *watch, uint32_t epoll_events)
{
    struct epoll_event event = { .events = epoll_events, .data.ptr = watch };
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event) == 0 ||
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, watch->fd, &event) == 0)
        return 0;
    return -errno;
}

void loop_unwatch(struct loop *loop, struct watch *watch)
{
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
}
