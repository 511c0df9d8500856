/* The daemon's side of the API. Its functions take the loop's lock themselves, and drop it while
 * a source is listed and indexed. */
#pragma once
#include "api/backend.h"
#include "daemon/daemon.h"

struct service {
    struct daemon *daemon;
    /* Ranks create their stream all at once. They take turns by name, so only the first indexes. */
    pthread_mutex_t lock;
    pthread_cond_t turn_over;
    struct list turns;
};

void service_init(struct service *service, struct daemon *daemon);
/* An api_backend's function, with the service as its context. */
int service_serve(void *context, struct api_call *call, json_t **reply, struct error *err);
