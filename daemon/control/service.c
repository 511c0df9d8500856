#include "daemon/control/service.h"

#include <string.h>

#include "base/log.h"
#include "daemon/control/report.h"
#include "daemon/session/job.h"

int service_init(struct service *service, struct daemon *daemon, const struct strings *allow,
                 const char *saved_path, struct error *err)
{
    pthread_condattr_t monotonic;
    *service = (struct service){ .daemon = daemon, .lock = PTHREAD_MUTEX_INITIALIZER };
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&service->changed, &monotonic);
    return strings_add_all(&service->allow, allow)
               ? saved_streams_load(&service->saved, saved_path, err)
               : fail_memory(err);
}

void service_destroy(struct service *service)
{
    strings_free(&service->allow);
    saved_streams_free(&service->saved);
}

void service_enter(struct daemon *daemon)
{
    loop_lock(daemon->loop);
    listener_catch_up(&daemon->listener);
}

/* A job's own user may retune it on anybody's stream. */
static int retune(struct stream *stream, const struct api_call *call, struct error *err)
{
    int refusal = stream_check_owner(stream, &call->caller, err);
    if (!*call->retune.job)
        TRY(refusal);
    return jobs_retune(stream, *call->retune.job && !call->caller.admin ? &call->caller.user : NULL,
                       &call->retune, err);
}

static int serve_stream(struct stream *stream, const struct api_call *call, json_t **reply,
                        struct error *err)
{
    switch (call->action) {
    case API_PATCH:
        TRY(stream_check_owner(stream, &call->caller, err));
        TRY(jobs_patch(stream, &call->live, err));
        *reply = report_stream(stream);
        break;
    case API_DELETE:
        TRY(stream_check_owner(stream, &call->caller, err));
        stream_remove(stream, ESHUTDOWN, "it was deleted");
        *reply = json_pack("{ss}", "deleted", stream->name);
        break;
    case API_RETUNE:
        TRY(retune(stream, call, err));
        *reply = report_echo(stream, &call->retune);
        break;
    case API_SHOW_ECHO:
        *reply = report_echo(stream, NULL);
        break;
    case API_STATS:
        *reply = report_stats(stream);
        break;
    default:
        *reply = report_stream(stream);
    }
    return 0;
}

static int serve_locked(struct daemon *daemon, const struct api_call *call, json_t **reply,
                        struct error *err)
{
    struct stream *stream;
    switch (call->action) {
    case API_HEALTH:
        *reply = json_pack("{ss}", "status", "ok");
        return 0;
    case API_STATUS:
        *reply = report_status(daemon);
        return 0;
    case API_LIST:
        *reply = report_streams(daemon);
        return 0;
    case API_ALL_STATS:
        *reply = report_all_stats(daemon);
        return 0;
    default:
        TRY(stream_find(&daemon->streams, call->name, &stream, err));
        return serve_stream(stream, call, reply, err);
    }
}

/* Returns whether the caller had any to cancel. */
static bool cancel_making(struct streams *streams, const struct api_call *call)
{
    bool any = false;
    LIST_EACH (struct making, making, &streams->making, link) {
        if (!making->cancelled && !strcmp(making->name, call->name) &&
            (making->user == call->caller.user || call->caller.admin)) {
            making->cancelled = true;
            any = true;
        }
    }
    return any;
}

static int serve_once(struct service *service, struct api_call *call, json_t **reply,
                      struct error *err)
{
    struct daemon *daemon = service->daemon;
    if (call->action == API_PREVIEW)
        return service_preview(daemon, call, reply, err);
    service_enter(daemon);
    bool cancelled = call->action == API_DELETE && cancel_making(&daemon->streams, call);
    int result = serve_locked(daemon, call, reply, err);
    loop_unlock(daemon->loop);
    if (!cancelled)
        return result;
    service_announce_change(service);
    if (result != -ENOENT)
        return result;
    *reply = json_pack("{ss}", "deleted", call->name);
    return 0;
}

static int serve(struct service *service, struct api_call *call, json_t **reply, struct error *err)
{
    if (call->action == API_PUT || call->action == API_ENSURE)
        return service_create(service, call, NULL, reply, err);
    for (uint64_t seen = service->changes;;) {
        int result = serve_once(service, call, reply, err);
        if (result != -EINPROGRESS)
            return result;
        TRY(service_wait(service, &seen, &(struct waiter){ .call = call }, err));
    }
}

static bool changes_stream(const struct api_call *call)
{
    enum api_action action = call->action;
    return action == API_PUT || action == API_ENSURE || action == API_PATCH ||
           action == API_DELETE || (action == API_RETUNE && !*call->retune.job);
}

int service_serve(void *context, struct api_call *call, json_t **reply, struct error *err)
{
    struct service *service = context;
    int result = serve(service, call, reply, err);
    if (result >= 0 && !call->restoring && changes_stream(call) &&
        saved_streams_update(&service->saved, service->daemon, call->name, err) < 0) {
        error_set(err, err->code, "the change is in force, but won't outlast a restart: %s",
                  err->message);
        log_warning("stream %s: %s", call->name, err->message);
        json_object_set_new(*reply, "warning", json_string(err->message));
    }
    return result;
}
