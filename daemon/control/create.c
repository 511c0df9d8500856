/* Makes a stream, or finds that an equal one is there. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"
#include "daemon/control/report.h"
#include "daemon/control/service.h"
#include "daemon/session/job.h"

struct name_lock {
    struct list link;
    const char *name;
};

/* A stream on its way to being made. */
struct creation {
    struct api_call *call;
    json_t *declared;
    bool transient;
    /* As asked for. For a stream with no name, what its settings give: the start of its name. */
    char name[NAME_BYTES];
    int64_t asked_at;
    struct making making;
    struct strings allow;
    struct source *listed;    /* null until the files have been found */
    struct stream_spec *spec; /* null until they have been indexed */
};

enum { NOT_YET = API_CREATED + 1, MAX_STREAMS = 1024 };
/* How long after a job's first rank its others may arrive and still get the same files. */
#define GATHERING_NS (120 * SECOND)

static bool is_taken(const struct service *service, const char *name)
{
    LIST_EACH (const struct name_lock, lock, &service->names, link)
        if (!strcmp(lock->name, name))
            return true;
    return false;
}

static void lock_name(struct service *service, struct name_lock *lock)
{
    pthread_mutex_lock(&service->lock);
    while (is_taken(service, lock->name))
        pthread_cond_wait(&service->name_free, &service->lock);
    list_append(&service->names, &lock->link);
    pthread_mutex_unlock(&service->lock);
}

static void unlock_name(struct service *service, struct name_lock *lock)
{
    pthread_mutex_lock(&service->lock);
    list_remove(&lock->link);
    pthread_cond_broadcast(&service->name_free);
    pthread_mutex_unlock(&service->lock);
}

static int refuse_change(const struct stream *stream, json_t *declared, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (declared, key, value)
        if (!json_equal(value, json_object_get(stream->declared, key)))
            break;
    return fail(err, EBUSY,
                "%s: the stream \"%s\" has another value, and trainers are attached; stop them, or "
                "use another name",
                key ? key : "fields", stream->name);
}

/* Compared as text, since the order of fields matters. */
static bool declares_the_same(json_t *a, json_t *b)
{
    AUTO_FREE char *a_text = json_dumps(a, JSON_COMPACT), *b_text = json_dumps(b, JSON_COMPACT);
    return a_text && b_text && !strcmp(a_text, b_text);
}

static int keep(struct stream *stream, const struct creation *creation, struct error *err)
{
    struct live_patch patch = creation->call->live;
    /* What an earlier loader had set on a stream with no name is nothing that this one asked for.
     */
    if (creation->transient && list_empty(&stream->jobs) && creation->call->config) {
        stream->echo = creation->call->config->echo;
        patch.read_limit = creation->call->config->read_limit;
        patch.has_read_limit = true;
    }
    struct echo_settings asked = stream->echo;
    /* Repeating a request mustn't undo the retunes of single jobs. */
    echo_patch_apply(&patch.echo, &asked);
    patch.echo.keys = echo_settings_differ(&asked, &stream->echo);
    return jobs_patch(stream, &patch, err);
}

/* Null until the files have been found. */
static const struct fileset *files_found(const struct creation *creation)
{
    return creation->spec     ? &creation->spec->source->set
           : creation->listed ? &creation->listed->set
                              : NULL;
}

static bool has_same_files(const struct stream *stream, const struct creation *creation)
{
    const struct fileset *found = files_found(creation);
    return found && found->listing_hash == stream->spec->source->set.listing_hash;
}

/* Whether to join a stream that is in use with no look at its files. */
static bool joins_unseen(const struct stream *stream, const struct creation *creation)
{
    LIST_EACH (const struct job, job, &stream->jobs, link)
        if (list_length(&job->ranks.trainers) < job->order.world_size &&
            now_ns() - job->began_at < GATHERING_NS)
            return true;
    return !list_empty(&stream->jobs) &&
           (creation->call->restoring || stream->listed_at >= creation->asked_at);
}

/* Takes the latest stream with these settings. If that is in use with other files, as when a
 * notebook's cell runs again, a new one goes beside it. */
static void choose_name(struct daemon *daemon, struct creation *creation)
{
    const struct stream *latest = NULL;
    const struct fileset *found = files_found(creation);
    LIST_EACH (const struct stream, stream, &daemon->streams.all, link)
        if (stream->transient && !strncmp(stream->name, creation->name, strlen(creation->name)) &&
            (!latest || !has_same_files(latest, creation)))
            latest = stream;
    char *name = creation->call->name;
    snprintf(name, NAME_BYTES, "%s", latest ? latest->name : creation->name);
    if (latest && found && !list_empty(&latest->jobs) && !has_same_files(latest, creation))
        snprintf(name, NAME_BYTES, "%.40s-%016" PRIx64, creation->name, found->listing_hash);
}

/* Keeps or installs the stream, or returns NOT_YET if that takes more of the slow work. */
static int conclude(struct daemon *daemon, struct creation *creation, json_t **reply,
                    struct error *err)
{
    struct stream *stream;
    if (creation->transient)
        choose_name(daemon, creation);
    bool exists = stream_find(&daemon->streams, creation->call->name, &stream, err) == 0;
    bool in_use = exists && !list_empty(&stream->jobs);
    bool same = exists && declares_the_same(stream->declared, creation->declared);
    const struct api_call *call = creation->call;
    /* Anyone may ask for a shared stream as it is, as a loader with settings does. */
    if (exists && stream_check_owner(stream, &call->caller, err) < 0) {
        if (!same || call->live.echo.keys || call->live.has_read_limit ||
            !stream->spec->config->shared)
            return error_result(err);
        *reply = report_stream(stream);
        return 0;
    }
    if (!exists && list_length(&daemon->streams.host.flows) >= MAX_STREAMS)
        return fail(err, EBUSY, "the daemon has its limit of %d streams; delete some", MAX_STREAMS);
    uint64_t config_hash = exists && !call->restoring ? stream->config_hash : call->config_hash;
    uid_t owner = same && !call->restoring ? stream->owner : call->caller.user;
    if (in_use && !same)
        return refuse_change(stream, creation->declared, err);
    bool looked = files_found(creation) != NULL;
    if (same &&
        (looked ? in_use || has_same_files(stream, creation) : joins_unseen(stream, creation))) {
        stream->files_changed = looked ? !has_same_files(stream, creation) : stream->files_changed;
        TRY(keep(stream, creation, err));
    } else if (creation->spec) {
        struct stream_spec *spec = creation->spec;
        creation->spec = NULL;
        TRY(stream_new(&daemon->streams, creation->call->name, creation->declared, spec, &stream,
                       err));
    } else {
        return NOT_YET;
    }
    stream->listed_at = looked ? now_ns() : stream->listed_at;
    stream->owner = owner;
    stream->config_hash = config_hash;
    stream->transient = creation->transient;
    stream_note_idle(stream);
    *reply = report_stream(stream);
    return exists ? 0 : API_CREATED;
}

/* Lists the files the first time, and indexes them the second. */
static int prepare(const struct daemon *daemon, struct creation *creation, struct error *err)
{
    struct stream_config *config = creation->call->config;
    struct source *listed = creation->listed;
    if (!listed)
        return source_list(config, creation->call->caller.any_source ? NULL : &creation->allow,
                           &creation->listed, err);
    creation->call->config = NULL;
    creation->listed = NULL;
    TRY(spec_new(config, listed,
                 &(struct index_options){ daemon->state_dir, &creation->making.progress, false },
                 &creation->spec, err));
    return ring_check_size(daemon->streams.host.memory_bytes, creation->spec, err) < 0
               ? fail(err, EINVAL, "batch_size: %s", err->message)
               : 0;
}

static int create_locked(struct daemon *daemon, struct creation *creation, json_t **reply,
                         struct error *err)
{
    for (;;) {
        service_enter(daemon);
        int result = conclude(daemon, creation, reply, err);
        loop_unlock(daemon->loop);
        if (result != NOT_YET)
            return result;
        if (prepare(daemon, creation, err) < 0) {
            if (err->code != EINVAL && err->code != ENOMEM && err->code != EPERM)
                err->code = EBADMSG;
            return error_result(err);
        }
    }
}

static void note_creation(struct daemon *daemon, struct making *making, bool begins)
{
    loop_lock(daemon->loop);
    if (begins)
        list_append(&daemon->creations, &making->link);
    else
        list_remove(&making->link);
    daemon_note_use(daemon);
    loop_unlock(daemon->loop);
}

int service_create(struct service *service, struct api_call *call, json_t **reply,
                   struct error *err)
{
    struct creation creation = {
        .call = call, .transient = !*call->name, .asked_at = now_ns(), .making.name = call->name
    };
    json_t *declared = creation.declared = stream_settings_show_fixed(call->config);
    AUTO_FREE char *text = json_dumps(declared, JSON_COMPACT);
    if (!text) {
        json_decref(declared);
        return fail_memory(err);
    }
    /* A read limit holds for a whole stream, so loaders that ask for different ones share none. */
    if (creation.transient)
        snprintf(call->name, sizeof call->name, "auto-%u-%016" PRIx64, call->caller.user,
                 random_key_text(call->live.read_limit, text));
    snprintf(creation.name, sizeof creation.name, "%s", call->name);

    struct name_lock lock = { .name = creation.name };
    loop_lock(service->daemon->loop);
    bool copied = strings_add_all(&creation.allow, &service->allow);
    loop_unlock(service->daemon->loop);
    note_creation(service->daemon, &creation.making, true);
    lock_name(service, &lock);
    int result = copied ? create_locked(service->daemon, &creation, reply, err) : fail_memory(err);
    unlock_name(service, &lock);
    note_creation(service->daemon, &creation.making, false);
    strings_free(&creation.allow);
    source_free(creation.listed);
    spec_free(creation.spec);
    json_decref(declared);
    return result;
}
