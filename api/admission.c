#include "api/admission.h"

#include <sys/socket.h>

#define REQUEST_NS (15 * SECOND)
enum { MAX_USER_CONNECTIONS = 200 };

static void *watch(void *argument)
{
    struct admission *admission = argument;
    pthread_setname_np(pthread_self(), "echod-door");
    pthread_mutex_lock(&admission->lock);
    while (!admission->stopping) {
        int64_t now = now_ns(), next = now + REQUEST_NS;
        LIST_EACH (struct visit, visit, &admission->visits, link) {
            if (visit->deadline && visit->deadline <= now)
                shutdown(visit->fd, SHUT_RDWR);
            else if (visit->deadline)
                next = MIN(next, visit->deadline);
        }
        if (list_empty(&admission->visits))
            pthread_cond_wait(&admission->wake, &admission->lock);
        else
            pthread_cond_timedwait(&admission->wake, &admission->lock,
                                   &(struct timespec){ next / SECOND, next % SECOND });
    }
    pthread_mutex_unlock(&admission->lock);
    return NULL;
}

int admission_start(struct admission *admission, struct error *err)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&admission->wake, &attributes);
    pthread_mutex_init(&admission->lock, NULL);
    list_init(&admission->visits);
    admission->stopping = false;
    int code = pthread_create(&admission->thread, NULL, watch, admission);
    return code ? fail(err, code, "cannot start a thread: %m") : 0;
}

void admission_stop(struct admission *admission)
{
    pthread_mutex_lock(&admission->lock);
    admission->stopping = true;
    pthread_cond_signal(&admission->wake);
    pthread_mutex_unlock(&admission->lock);
    pthread_join(admission->thread, NULL);
}

void admission_enter(struct admission *admission, struct visit *visit)
{
    size_t held = 0;
    pthread_mutex_lock(&admission->lock);
    LIST_EACH (const struct visit, other, &admission->visits, link)
        held += other->user == visit->user;
    if (held >= MAX_USER_CONNECTIONS)
        shutdown(visit->fd, SHUT_RDWR);
    visit->deadline = now_ns() + REQUEST_NS;
    list_append(&admission->visits, &visit->link);
    pthread_cond_signal(&admission->wake);
    pthread_mutex_unlock(&admission->lock);
}

void admission_leave(struct admission *admission, struct visit *visit)
{
    pthread_mutex_lock(&admission->lock);
    list_remove(&visit->link);
    pthread_cond_signal(&admission->wake);
    pthread_mutex_unlock(&admission->lock);
}

void admission_await(struct admission *admission, struct visit *visit, bool awaiting)
{
    pthread_mutex_lock(&admission->lock);
    visit->deadline = awaiting ? now_ns() + REQUEST_NS : 0;
    pthread_mutex_unlock(&admission->lock);
}
