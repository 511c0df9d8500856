#include "daemon/control/service.h"

#include "base/log.h"
#include "daemon/control/report.h"
#include "daemon/session/job.h"

int service_init(struct service *service, struct daemon *daemon, const struct strings *allow,
                 const char *saved_path, struct error *err)
{
    *service = (struct service){ .daemon = daemon,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .name_free = PTHREAD_COND_INITIALIZER };
    list_init(&service->names);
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

static int serve(struct service *service, struct api_call *call, json_t **reply, struct error *err)
{
    if (call->action == API_PUT || call->action == API_ENSURE)
        return service_create(service, call, reply, err);
    if (call->action == API_PREVIEW)
        return service_preview(service->daemon, call, reply, err);
    service_enter(service->daemon);
    int result = serve_locked(service->daemon, call, reply, err);
    loop_unlock(service->daemon->loop);
    /* A saved stream that couldn't be opened can still be deleted. */
    uid_t owner;
    if (result != -ENOENT || call->action != API_DELETE ||
        !saved_streams_owner(&service->saved, call->name, &owner) ||
        (owner != call->caller.user && !call->caller.admin))
        return result;
    *reply = json_pack("{ss}", "deleted", call->name);
    return 0;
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
