#include "api/routes.h"

#include <microhttpd.h>
#include <stdio.h>
#include <string.h>

#include "api/json_text.h"
#include "base/text.h"

static const struct route {
    const char *method, *pattern; /* '*' stands for a stream's name */
    enum api_action action;
} routes[] = {
    { "GET", "/healthz", API_HEALTH },
    { "GET", "/v1/status", API_STATUS },
    { "GET", "/v1/streams", API_LIST },
    { "POST", "/v1/streams", API_ENSURE },
    { "GET", "/v1/streams/*", API_SHOW },
    { "PUT", "/v1/streams/*", API_PUT },
    { "PATCH", "/v1/streams/*", API_PATCH },
    { "DELETE", "/v1/streams/*", API_DELETE },
    { "GET", "/v1/streams/*/echo", API_SHOW_ECHO },
    { "PATCH", "/v1/streams/*/echo", API_RETUNE },
    { "POST", "/v1/streams/*/echo", API_RETUNE },
    { "GET", "/v1/streams/*/stats", API_STATS },
};

static const struct failure {
    int code;
    unsigned status;
    const char *name;
} failures[] = {
    { EINVAL, MHD_HTTP_BAD_REQUEST, "invalid" },
    { EPERM, MHD_HTTP_FORBIDDEN, "forbidden" },
    { ENOENT, MHD_HTTP_NOT_FOUND, "not_found" },
    { EOPNOTSUPP, MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed" },
    { EBUSY, MHD_HTTP_CONFLICT, "conflict" },
    { EMSGSIZE, 413, "too_large" },
    { EBADMSG, 422, "bad_source" },
    { ENOMEM, MHD_HTTP_SERVICE_UNAVAILABLE, "out_of_memory" },
    { 0, MHD_HTTP_INTERNAL_SERVER_ERROR, "internal" },
};

struct api_response routes_refuse(const struct error *err)
{
    const struct failure *failure = failures;
    while (failure->code && failure->code != err->code)
        failure++;
    return (struct api_response){
        .status = failure->status,
        .body = json_pack("{s{ssss}}", "error", "code", failure->name, "message", err->message),
    };
}

static bool matches(const char *pattern, const char *path, const char **name, size_t *name_bytes)
{
    *name = NULL;
    for (; *pattern; pattern++) {
        if (*pattern == '*' && *path && *path != '/') {
            *name = path;
            path += *name_bytes = strcspn(path, "/");
        } else if (*path++ != *pattern) {
            return false;
        }
    }
    return !*path || !strcmp(path, "/");
}

static int set_name(struct api_call *call, const char *name, struct error *err)
{
    TRY(stream_name_check(name, err));
    snprintf(call->name, sizeof call->name, "%s", name);
    return 0;
}

static int set_escaped_name(struct api_call *call, const char *escaped, size_t length,
                            struct error *err)
{
    AUTO_FREE char *name = strndup(escaped, length);
    if (!name)
        return fail_memory(err);
    if (MHD_http_unescape(name) != strlen(name))
        return fail(err, EINVAL, "a stream's name can't hold %%00");
    return set_name(call, name, err);
}

static int find_route(const struct api_request *request, struct api_call *call,
                      struct api_response *response, struct error *err)
{
    const char *method = strcmp(request->method, "HEAD") ? request->method : "GET";
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const char *name;
        size_t name_bytes = 0;
        if (!matches(routes[i].pattern, request->path, &name, &name_bytes))
            continue;
        call->action = routes[i].action;
        if (!strcmp(routes[i].method, method))
            return name ? set_escaped_name(call, name, name_bytes, err) : 0;
        text_append(response->allow, sizeof response->allow, "%s%s", *response->allow ? ", " : "",
                    routes[i].method);
    }
    if (*response->allow)
        return fail(err, EOPNOTSUPP, "%.200s takes %s, not %.20s", request->path, response->allow,
                    method);
    return fail(err, ENOENT, "%.200s: no such route; try /v1/status or /v1/streams", request->path);
}

static int parse_stream(json_t *body, struct api_call *call, struct error *err)
{
    /* What GET adds to the settings may come back, so that its reply can be edited and PUT. */
    json_t *name = json_object_get(body, "name");
    if (call->action == API_ENSURE && name && !json_is_null(name))
        TRY(set_name(call, json_is_string(name) ? json_string_value(name) : "", err));
    json_object_del(body, "name");
    json_object_del(body, "info");

    TRY(stream_settings_parse(body, NULL, &call->config, err));
    if (call->action == API_ENSURE)
        return live_patch_parse(body, false, &call->live, err);
    call->live =
        (struct live_patch){ { ECHO_ALL, call->config->echo }, true, call->config->read_limit };
    return 0;
}

static int parse_body(const struct api_request *request, struct api_call *call, struct error *err)
{
    enum api_action action = call->action;
    if (action != API_PUT && action != API_ENSURE && action != API_PATCH && action != API_RETUNE)
        return 0;
    if (!request->body_bytes)
        return fail(err, EINVAL, "this request needs a JSON body");
    json_auto_t *body = NULL;
    if (json_text_parse(request->body, request->body_bytes, &body, err) < 0)
        return fail(err, err->code, "request body: %s", err->message);
    if (action == API_RETUNE)
        return retune_request_parse(body, &call->retune, err);
    if (action == API_PATCH)
        return live_patch_parse(body, true, &call->live, err);
    return parse_stream(body, call, err);
}

struct api_response routes_serve(const struct api_backend *backend,
                                 const struct api_request *request)
{
    struct api_call call = { .user = request->user };
    struct api_response response = { 0 };
    struct error err;
    int result = find_route(request, &call, &response, &err);
    if (result >= 0)
        result = parse_body(request, &call, &err);
    if (result >= 0)
        result = backend->serve(backend->context, &call, &response.body, &err);
    stream_config_free(call.config);
    if (result >= 0) {
        response.status = result == API_CREATED ? MHD_HTTP_CREATED : MHD_HTTP_OK;
    } else {
        struct api_response refusal = routes_refuse(&err);
        response.status = refusal.status;
        response.body = refusal.body;
    }
    return response;
}
