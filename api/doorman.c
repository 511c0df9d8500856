#include "api/doorman.h"

#include <sys/socket.h>

#define REQUEST_NS (15 * SECOND)
enum { MAX_USER_CONNECTIONS = 200 };

static void *watch(void *argument)
{
    struct doorman *doorman = argument;
    pthread_setname_np(pthread_self(), "echod-door");
    pthread_mutex_lock(&doorman->lock);
    while (!doorman->stopping) {
        int64_t now = now_ns(), next = now + REQUEST_NS;
        LIST_EACH (struct visit, visit, &doorman->visits, link) {
            if (visit->deadline && visit->deadline <= now)
                shutdown(visit->fd, SHUT_RDWR);
            else if (visit->deadline)
                next = MIN(next, visit->deadline);
        }
        if (list_empty(&doorman->visits))
            pthread_cond_wait(&doorman->wake, &doorman->lock);
        else
            pthread_cond_timedwait(&doorman->wake, &doorman->lock,
                                   &(struct timespec){ next / SECOND, next % SECOND });
    }
    pthread_mutex_unlock(&doorman->lock);
    return NULL;
}

int doorman_start(struct doorman *doorman, struct error *err)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&doorman->wake, &attributes);
    pthread_mutex_init(&doorman->lock, NULL);
    list_init(&doorman->visits);
    doorman->stopping = false;
    int code = pthread_create(&doorman->thread, NULL, watch, doorman);
    return code ? fail(err, code, "cannot start a thread: %m") : 0;
}

void doorman_stop(struct doorman *doorman)
{
    pthread_mutex_lock(&doorman->lock);
    doorman->stopping = true;
    pthread_cond_signal(&doorman->wake);
    pthread_mutex_unlock(&doorman->lock);
    pthread_join(doorman->thread, NULL);
}

void doorman_admit(struct doorman *doorman, struct visit *visit)
{
    size_t held = 0;
    pthread_mutex_lock(&doorman->lock);
    LIST_EACH (const struct visit, other, &doorman->visits, link)
        held += other->user == visit->user;
    if (held >= MAX_USER_CONNECTIONS)
        shutdown(visit->fd, SHUT_RDWR);
    visit->deadline = now_ns() + REQUEST_NS;
    list_append(&doorman->visits, &visit->link);
    pthread_cond_signal(&doorman->wake);
    pthread_mutex_unlock(&doorman->lock);
}

void doorman_part(struct doorman *doorman, struct visit *visit)
{
    pthread_mutex_lock(&doorman->lock);
    list_remove(&visit->link);
    pthread_cond_signal(&doorman->wake);
    pthread_mutex_unlock(&doorman->lock);
}

void doorman_await(struct doorman *doorman, struct visit *visit, bool awaiting)
{
    pthread_mutex_lock(&doorman->lock);
    visit->deadline = awaiting ? now_ns() + REQUEST_NS : 0;
    pthread_mutex_unlock(&doorman->lock);
}
