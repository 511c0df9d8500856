/* A stream owns a spec, a store, and the jobs that train on it. */
#pragma once
#include "api/backend.h"
#include "base/map.h"
#include "daemon/control/daemon.h"
#include "daemon/flow/bad_samples.h"
#include "daemon/flow/intake_random.h"
#include "daemon/flow/totals.h"
#include "daemon/stats/measure.h"
#include "daemon/stats/mixing.h"

struct stream {
    struct list link;
    struct daemon *daemon;
    char name[NAME_BYTES];
    json_t *declared; /* the fixed settings, as they were given */
    struct stream_spec *spec;
    struct echo_settings echo; /* for new jobs */
    bool transient;            /* goes away once idle */
    bool removed;
    uid_t owner;
    uint64_t config_hash; /* of its settings in the config file; 0 if it isn't from there */
    unsigned previews;    /* under way without the loop's lock, so it mustn't be freed */

    struct list jobs;
    struct list feeds; /* also those that have left, but whose rings are still in use */
    struct list items;
    struct map items_by_key;
    struct store *store;
    struct fetcher fetcher;
    struct list spools;
    struct mixing mixing;
    struct lane lane;
    struct list tasks; /* to go to the workers with the next pump */
    size_t task_count;
    struct timer pump, expiry, silence;

    struct totals totals;
    struct stream_meter meter;
    struct bad_samples bad;
    struct stream_budget {
        size_t demand, quota, landmark_bytes_seen;
        uint64_t refusals_seen;
        int64_t short_at, warned_at;
    } budget;
};

/* Takes over the spec, also on failure. Replaces a stream of the same name. */
int stream_new(struct daemon *daemon, const char *name, json_t *declared, struct stream_spec *spec,
               struct stream **out, struct error *err);
/* Fails with a message that lists the streams there are. */
int stream_find(struct daemon *daemon, const char *name, struct stream **out, struct error *err);
/* Its trainers get `why` as an error. The stream is freed once nothing refers to it. */
void stream_remove(struct stream *stream, int code, const char *why);

/* All its settings as they are now, credentials included, in a copy. */
json_t *stream_settings(const struct stream *stream);
int stream_check_owner(const struct stream *stream, const struct caller *caller, struct error *err);
/* For attaching and previewing. */
int stream_check_user(const struct stream *stream, const struct caller *caller, struct error *err);

/* Asks for a pump after the present round of events. */
void stream_wake(struct stream *stream);
/* Does whatever has become possible: plans, reads, renders, delivers, frees. May free the stream.
 */
void stream_pump(struct stream *stream);
/* Starts the countdown of a transient stream that has no jobs. */
void stream_note_idle(struct stream *stream);

/* Changes all that it is asked to, or nothing. With `user`, only that user's job is addressed. */
int stream_retune(struct stream *stream, const uid_t *user, const struct retune_request *request,
                  struct error *err);
int stream_patch(struct stream *stream, const struct live_patch *patch, struct error *err);
