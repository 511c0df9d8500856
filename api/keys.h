/* What callers over TCP prove their rights with: the daemon's token, or a ticket that a user got
 * over the unix socket. Any thread may use them. */
#pragma once
#include <pthread.h>

#include "api/backend.h"

enum { KEY_BYTES = 65, MAX_TICKETS = 256, TICKET_SECONDS = 12 * 3600 };

struct keys {
    char token[KEY_BYTES];
    pthread_mutex_t lock;
    struct ticket {
        char key[KEY_BYTES];
        uid_t user;
        int64_t expires_at;
    } tickets[MAX_TICKETS];
};

/* Keeps the token that the runtime directory has, if nobody else could have read or written it. */
int keys_init(struct keys *keys, const char *runtime_dir, struct error *err);
int keys_issue_ticket(struct keys *keys, uid_t user, char *key, struct error *err);
/* Takes an Authorization header, which may be null. */
bool keys_identify(struct keys *keys, const char *authorization, struct caller *caller);
