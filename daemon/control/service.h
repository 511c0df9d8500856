/* The daemon's side of the API. Its functions take the loop's lock themselves, and drop it while
 * they wait or a source is listed and indexed. */
#pragma once
#include "api/backend.h"
#include "daemon/control/saved.h"

struct service {
    struct daemon *daemon;
    struct strings allow; /* under the loop's lock */
    struct saved_streams saved;

    /* For waiting on streams that are being made. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    _Atomic uint64_t changes;
    unsigned threads;
    atomic_bool stopping;
};

/* Call service_stop and service_destroy afterwards, whatever the result. */
int service_init(struct service *service, struct daemon *daemon, const struct strings *allow,
                 const char *saved_path, struct error *err);
/* Cuts all waits short. Returns whether its threads have ended, which they get a moment for. */
bool service_stop(struct service *service);
void service_destroy(struct service *service);
/* An api_backend's function, with the service as its context. */
int service_serve(void *context, struct api_call *call, json_t **reply, struct error *err);

/* The rest is for the service's own files. */

/* What cuts a wait short, besides the daemon's stop. Either may be null. */
struct waiter {
    const struct api_call *call; /* whose client may go away */
    const struct making *making; /* which may be cancelled */
};

void service_enter(struct daemon *daemon);
/* Waits until there have been more changes than `*seen`, or for a moment. To miss none, take
 * `changes` before looking at what you wait for. Fails with ECANCELED or ERESTART. */
int service_wait(struct service *service, uint64_t *seen, const struct waiter *waiter,
                 struct error *err);
void service_announce_change(struct service *service);
/* Its end is announced as a change. */
int service_start_thread(struct service *service, void (*run)(void *), void *argument,
                         struct error *err);
/* Shows a making in the daemon's list, or takes it out. */
void service_list_making(struct service *service, struct making *making, bool listed);

/* With a null `restoring`, it is for a client. Else that making is listed already. */
int service_create(struct service *service, struct api_call *call, struct making *restoring,
                   json_t **reply, struct error *err);
int service_preview(struct daemon *daemon, const struct api_call *call, json_t **reply,
                    struct error *err);
