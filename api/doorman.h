/* Bounds what libmicrohttpd doesn't: how long a request may take to arrive, and how many
 * connections one user may hold. Any thread may call it. */
#pragma once
#include <pthread.h>
#include <sys/types.h>

#include "base/error.h"
#include "base/list.h"

struct doorman {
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

int doorman_start(struct doorman *doorman, struct error *err);
void doorman_stop(struct doorman *doorman);
/* Hangs up on a user who has too many. Call doorman_part in any case, before the socket closes. */
void doorman_admit(struct doorman *doorman, struct visit *visit);
void doorman_part(struct doorman *doorman, struct visit *visit);
/* Starts or stops the clock. */
void doorman_await(struct doorman *doorman, struct visit *visit, bool awaiting);
