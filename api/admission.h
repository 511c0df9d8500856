/* Bounds what libmicrohttpd doesn't: how long a request may take to arrive, and how many
 * connections one user may hold. Any thread may call it. */
#pragma once
#include <pthread.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/list.h"

struct admission {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list visits;
    bool stopping;
    pthread_t thread;
};

struct visit {
    struct list link;
    int fd;
    uid_t user;       /* -1 over TCP */
    int64_t deadline; /* 0 while its request is being served */
};

int admission_start(struct admission *admission, struct error *err);
void admission_stop(struct admission *admission);
/* Hangs up on a user who has too many. Call admission_leave in any case, before the socket closes.
 */
void admission_enter(struct admission *admission, struct visit *visit);
void admission_leave(struct admission *admission, struct visit *visit);
/* Starts or stops the clock. */
void admission_await(struct admission *admission, struct visit *visit, bool awaiting);
