/* The daemon's side of the API. Its functions take the loop's lock themselves, and drop it while
 * a source is listed and indexed. */
#pragma once
#include "api/backend.h"
#include "daemon/control/saved.h"

struct service {
    struct daemon *daemon;
    struct strings allow; /* under the loop's lock */
    struct saved_streams saved;
    /* Ranks create their stream all at once. Each locks its name, so only the first indexes. */
    pthread_mutex_t lock;
    pthread_cond_t name_free;
    struct list names; /* that are being made */
};

/* Call service_destroy afterwards, whatever the result. */
int service_init(struct service *service, struct daemon *daemon, const struct strings *allow,
                 const char *saved_path, struct error *err);
void service_destroy(struct service *service);
/* An api_backend's function, with the service as its context. */
int service_serve(void *context, struct api_call *call, json_t **reply, struct error *err);

/* For the service's own files. */
void service_enter(struct daemon *daemon);
int service_create(struct service *service, struct api_call *call, json_t **reply,
                   struct error *err);
int service_preview(struct daemon *daemon, const struct api_call *call, json_t **reply,
                    struct error *err);
