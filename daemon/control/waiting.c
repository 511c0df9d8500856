/* The service's threads, and waits that end when their client goes or the daemon stops. */
#include <string.h>

#include "daemon/control/service.h"

#define LOOK_AGAIN_NS (100 * MILLISECOND)
#define STOP_PATIENCE_NS (2 * SECOND)

struct thread_start {
    struct service *service;
    void (*run)(void *);
    void *argument;
};

static void wait_until(struct service *service, int64_t deadline)
{
    pthread_cond_timedwait(&service->changed, &service->lock,
                           &(struct timespec){ deadline / SECOND, deadline % SECOND });
}

static void count_threads(struct service *service, int more)
{
    pthread_mutex_lock(&service->lock);
    service->threads += more;
    service->changes++;
    pthread_cond_broadcast(&service->changed);
    pthread_mutex_unlock(&service->lock);
}

void service_announce_change(struct service *service)
{
    count_threads(service, 0);
}

int service_wait(struct service *service, uint64_t *seen, const struct waiter *waiter,
                 struct error *err)
{
    pthread_mutex_lock(&service->lock);
    if (service->changes == *seen)
        wait_until(service, now_ns() + LOOK_AGAIN_NS);
    *seen = service->changes;
    pthread_mutex_unlock(&service->lock);
    if (service->stopping)
        return fail(err, ERESTART, "the daemon is stopping");
    if (waiter->making && waiter->making->cancelled)
        return fail(err, ECANCELED, "the stream \"%s\" was deleted while it was being made",
                    waiter->making->name);
    if (waiter->call && api_client_has_gone(&waiter->call->client))
        return fail(err, ECANCELED, "the client has gone");
    return 0;
}

static void *run_thread(void *argument)
{
    struct thread_start start = *(struct thread_start *)argument;
    free(argument);
    pthread_setname_np(pthread_self(), "echod-open");
    start.run(start.argument);
    count_threads(start.service, -1);
    return NULL;
}

int service_start_thread(struct service *service, void (*run)(void *), void *argument,
                         struct error *err)
{
    pthread_t thread;
    struct thread_start *start = malloc(sizeof *start);
    if (!start)
        return fail_memory(err);
    *start = (struct thread_start){ service, run, argument };
    count_threads(service, 1);
    int code = pthread_create(&thread, NULL, run_thread, start);
    if (!code)
        return -pthread_detach(thread);
    count_threads(service, -1);
    free(start);
    return fail(err, ENOMEM, "cannot start a thread: %s", strerror(code));
}

void service_list_making(struct service *service, struct making *making, bool listed)
{
    struct daemon *daemon = service->daemon;
    loop_lock(daemon->loop);
    if (listed)
        list_append(&daemon->streams.making, &making->link);
    else
        list_remove(&making->link);
    daemon_note_use(daemon);
    loop_unlock(daemon->loop);
    service_announce_change(service);
}

bool service_stop(struct service *service)
{
    service->stopping = true;
    service_announce_change(service);
    int64_t deadline = now_ns() + STOP_PATIENCE_NS;
    pthread_mutex_lock(&service->lock);
    while (service->threads && now_ns() < deadline)
        wait_until(service, deadline);
    bool ended = !service->threads;
    pthread_mutex_unlock(&service->lock);
    return ended;
}
