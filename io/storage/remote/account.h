/* An account is who a file set is to servers: its headers, its credentials, and what servers have
 * told it. Any thread may use it. Nothing in it may reach a message or a log. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>

#include "base/array.h"
#include "base/map.h"
#include "base/util.h"

struct aws_keys {
    char id[256], secret[256]; /* empty for requests that aren't signed */
    char token[8 * KIB];
    char origin[160]; /* where they came from; safe to show */
    time_t expires;   /* 0: never */
};

struct account {
    const struct strings *headers, *allow;
    struct strings variables; /* NAME=VALUE, from the stream's `credentials` */
    bool own_identity;        /* those say who it is, so the daemon's variables don't */

    pthread_mutex_t notes_lock;
    struct map notes;

    pthread_mutex_t keys_lock; /* held while keys are fetched, so that one thread does it */
    struct aws_keys keys;
    bool has_keys;
    time_t renew_at;

    atomic_bool saw_change; /* a file is no longer the one that was first read */
    atomic_uint_fast64_t network_bytes, cache_bytes, requests;
};

/* The lists must outlive it. A null `allow` marks a maker with all the daemon's rights; others'
 * variables count only where they are plain keys, since the rest name files, commands and hosts. */
struct account *account_new(const struct strings *headers, const struct strings *allow,
                            const struct strings *variables);
void account_free(struct account *account);
/* Of the variables, so that streams with other credentials are kept apart. */
uint64_t account_hash(const struct account *account);
/* The stream's value, else the daemon's. Null where it is unset or empty. */
const char *account_variable(const struct account *account, const char *name);
/* The environment for a command. Free only the array. */
char **account_environment(const struct account *account);

/* Notes are a cache of texts: one that cannot be stored is lost. A null `text` forgets. */
void account_note(struct account *account, const char *topic, const char *about, const char *text);
/* Returns a new string, or null. */
char *account_recall(struct account *account, const char *topic, const char *about);
