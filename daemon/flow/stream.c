#include "daemon/flow/stream.h"

#include <inttypes.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "daemon/flow/intake_shards.h"
#include "daemon/flow/trainer.h"
#include "daemon/session/job.h"
#include "daemon/stats/long_wait.h"

/* Long enough for a script to close one loader and open the next without a new index. */
#define TRANSIENT_IDLE_NS (10 * SECOND)

static void stream_free(struct stream *stream)
{
    list_remove(&stream->link);
    timer_cancel(&stream->pump);
    timer_cancel(&stream->silence);
    timer_cancel(&stream->expiry);
    fetcher_rest(&stream->fetcher);
    map_free(&stream->items_by_key);
    store_free(stream->store);
    bad_samples_free(&stream->bad);
    spec_free(stream->spec);
    json_decref(stream->declared);
    free(stream);
}

static void pump_due(struct timer *timer)
{
    stream_pump(CONTAINER_OF(timer, struct stream, pump));
}

static void expire(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, expiry);
    if (stream->transient && list_empty(&stream->jobs))
        stream_remove(stream, ESHUTDOWN, "it was idle");
}

int stream_new(struct daemon *daemon, const char *name, json_t *declared, struct stream_spec *spec,
               struct stream **out, struct error *err)
{
    struct stream *stream = calloc(1, sizeof *stream), *replaced;
    struct store *store = store_new();
    if (!stream || !store) {
        free(stream);
        store_free(store);
        spec_free(spec);
        return fail_memory(err);
    }
    if (stream_find(daemon, name, &replaced, err) == 0)
        stream_remove(replaced, ESHUTDOWN, "it was replaced");
    stream->daemon = daemon;
    snprintf(stream->name, sizeof stream->name, "%s", name);
    stream->declared = json_incref(declared);
    stream->spec = spec;
    stream->echo = spec->config->echo;
    stream->store = store;
    list_init(&stream->jobs);
    list_init(&stream->feeds);
    list_init(&stream->items);
    list_init(&stream->tasks);
    list_init(&stream->spools);
    lane_init(&stream->lane);
    fetcher_init(&stream->fetcher, spec->config->read_limit);
    timer_init(&stream->pump, pump_due);
    timer_init(&stream->expiry, expire);
    timer_init(&stream->silence, silence_check);
    list_append(&daemon->streams, &stream->link);
    const struct source *source = spec->source;
    if (source->samples)
        log_info("stream %s: %" PRIu64 " samples in %zu files, %s", name, source->samples,
                 source->paths.count, text_size(source->total_bytes).text);
    else
        log_info("stream %s: %zu shards, from %s", name, source->paths.count,
                 source->paths.items[0]);
    *out = stream;
    return 0;
}

int stream_find(struct daemon *daemon, const char *name, struct stream **out, struct error *err)
{
    char known[400] = "";
    LIST_EACH (struct stream, stream, &daemon->streams, link) {
        if (stream->removed)
            continue;
        *out = stream;
        if (!strcmp(stream->name, name))
            return 0;
        text_append(known, sizeof known, "%s%s", *known ? ", " : "", stream->name);
    }
    return fail(err, ENOENT,
                "no stream is named \"%s\" (the daemon has %s); create it by giving a source", name,
                *known ? known : "none");
}

void stream_remove(struct stream *stream, int code, const char *why)
{
    if (stream->removed)
        return;
    struct error err;
    error_set(&err, code, "the stream \"%s\" has ended: %s", stream->name, why);
    log_info("%s", err.message);
    stream->removed = true;
    /* No block may be given out again: a direct trainer could outlive its connection. */
    store_set_limit(stream->store, 0);
    LIST_EACH (struct feed, feed, &stream->feeds, stream_link)
        feed_fail(feed, &err);
    stream_wake(stream);
}

json_t *stream_settings(const struct stream *stream)
{
    uint64_t limit = stream->fetcher.limit;
    json_t *settings = json_deep_copy(stream->declared);
    if (json_object_update_new(settings,
                               json_pack("{so so}", "read_limit",
                                         limit ? json_integer((json_int_t)limit) : json_null(),
                                         "echo", echo_settings_show(&stream->echo))) == 0)
        return settings;
    json_decref(settings);
    return NULL;
}

int stream_check_owner(const struct stream *stream, const struct caller *caller, struct error *err)
{
    if (caller->admin || caller->user == stream->owner)
        return 0;
    return fail(err, EPERM,
                "the stream \"%s\" belongs to another user (uid %u); use another name, or retune "
                "just your own job",
                stream->name, stream->owner);
}

int stream_check_user(const struct stream *stream, const struct caller *caller, struct error *err)
{
    if (stream->spec->config->shared || stream_check_owner(stream, caller, err) == 0)
        return 0;
    return fail(err, EPERM,
                "the stream \"%s\" belongs to another user (uid %u), and isn't \"shared\"",
                stream->name, stream->owner);
}

void stream_wake(struct stream *stream)
{
    timer_request(stream->daemon->loop, &stream->pump, 0);
}

void stream_pump(struct stream *stream)
{
    LIST_EACH (struct feed, feed, &stream->feeds, stream_link)
        feed_pump(feed);
    fetch_pump(stream);
    spools_pump(stream);
    workers_submit(stream->daemon->workers, &stream->lane, &stream->tasks, stream->task_count);
    stream->task_count = 0;

    if (!list_empty(&stream->jobs) || !list_empty(&stream->items) || !list_empty(&stream->spools))
        return;
    if (stream->fetcher.reader || stream->items_by_key.capacity) {
        fetcher_rest(&stream->fetcher);
        map_free(&stream->items_by_key);
        malloc_trim(0);
    }
    if (stream->removed && list_empty(&stream->feeds) && !stream->previews)
        stream_free(stream);
}

void stream_note_idle(struct stream *stream)
{
    timer_cancel(&stream->expiry);
    if (stream->transient && list_empty(&stream->jobs))
        timer_request(stream->daemon->loop, &stream->expiry, now_ns() + TRANSIENT_IDLE_NS);
}

static bool is_addressed(const struct job *job, const uid_t *user,
                         const struct retune_request *request)
{
    return (!*request->job || !strcmp(job->name, request->job)) && (!user || *user == job->user);
}

int stream_retune(struct stream *stream, const uid_t *user, const struct retune_request *request,
                  struct error *err)
{
    bool any = false;
    LIST_EACH (struct job, job, &stream->jobs, link) {
        if (is_addressed(job, user, request)) {
            TRY(job_prepare_retune(job, request->step, err));
            any = true;
        }
    }
    LIST_EACH (const struct job, job, &stream->jobs, link)
        if (!any && is_addressed(job, NULL, request))
            return fail(err, EPERM, "job: \"%s\" is another user's", request->job);
    if (!any && *request->job)
        return fail(err, ENOENT,
                    "job: \"%s\" isn't running on the stream \"%s\"; its stats list those "
                    "that are",
                    request->job, stream->name);
    if (!any && request->step >= 0)
        return fail(err, EBUSY,
                    "step: no job is running on the stream \"%s\"; leave it out to set "
                    "the default",
                    stream->name);

    if (!*request->job)
        echo_patch_apply(&request->patch, &stream->echo);
    LIST_EACH (struct job, job, &stream->jobs, link) {
        if (!is_addressed(job, user, request))
            continue;
        struct retune retune = { .patch = request->patch, .reason = "requested" };
        retune.step = request->step >= 0 ? (uint64_t)request->step : job_open_step(job);
        job_retune(job, &retune);
    }
    stream_meter_forget_misses(&stream->meter);
    return 0;
}

int stream_patch(struct stream *stream, const struct live_patch *patch, struct error *err)
{
    if (patch->echo.keys)
        TRY(stream_retune(stream, NULL,
                          &(struct retune_request){ .patch = patch->echo, .step = -1 }, err));
    if (patch->has_read_limit)
        fetch_set_limit(stream, patch->read_limit);
    return 0;
}
