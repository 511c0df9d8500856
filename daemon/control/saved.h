/* The file of streams that were made or changed through the API. Any thread may use it, without
 * the loop's lock. An entry stays until its stream is deleted, even if it can't be opened. */
#pragma once
#include <jansson.h>

#include "daemon/control/daemon.h"

struct saved_streams {
    const char *path; /* null: nothing is saved */
    pthread_mutex_t lock;
    /* By name: `owner`, `any_source`, `settings`, and for one from the config file `config`, a hash
     * of what that said. */
    json_t *entries;
    bool unwritten;
};

int saved_streams_load(struct saved_streams *saved, const char *path, struct error *err);
void saved_streams_free(struct saved_streams *saved);
/* Makes the file say what the daemon now has under that name. */
int saved_streams_update(struct saved_streams *saved, struct daemon *daemon, const char *name,
                         struct error *err);
/* Returns whether there is such an entry. */
bool saved_streams_owner(struct saved_streams *saved, const char *name, uid_t *owner);
