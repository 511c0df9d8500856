#include "api/http.h"

#include <microhttpd.h>
#include <string.h>
#include <sys/socket.h>

#include "api/routes.h"
#include "base/text.h"

/* libmicrohttpd has no limit of its own on bodies. This one holds a list of 100,000 shards. */
#define MAX_BODY_BYTES (16 * MIB)
enum { MAX_CONNECTIONS = 256, IDLE_SECONDS = 30 };

struct upload {
    char *bytes;
    size_t length, capacity;
    int failure;
};

static void receive(struct upload *upload, const char *data, size_t length)
{
    if (upload->failure)
        return;
    if (length > MAX_BODY_BYTES - upload->length) {
        upload->failure = EMSGSIZE;
    } else if (!ARRAY_RESERVE(upload->bytes, upload->capacity, upload->length + length)) {
        upload->failure = ENOMEM;
    } else {
        memcpy(upload->bytes + upload->length, data, length);
        upload->length += length;
    }
}

static uid_t user_of(struct MHD_Connection *connection)
{
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD);
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (!info || getsockopt(info->connect_fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0)
        return (uid_t)-1;
    return peer.uid;
}

static enum MHD_Result respond(struct MHD_Connection *connection, const struct api_response *reply)
{
    AUTO_FREE char *json =
        json_dumps(reply->body, JSON_INDENT(2) | JSON_REAL_PRECISION(REAL_DIGITS));
    json_decref(reply->body);
    AUTO_FREE char *text = json ? text_format("%s\n", json) : NULL;
    struct MHD_Response *response =
        text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, "application/json");
    if (reply->status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, reply->allow);
    enum MHD_Result result = MHD_queue_response(connection, reply->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Called once for the headers, then for each piece of the body, and a last time to answer. */
static enum MHD_Result handle(void *backend, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *data_bytes, void **state)
{
    (void)version;
    struct upload *upload = *state;
    if (!upload) {
        *state = calloc(1, sizeof *upload);
        return *state ? MHD_YES : MHD_NO;
    }
    if (*data_bytes) {
        receive(upload, data, *data_bytes);
        *data_bytes = 0;
        return MHD_YES;
    }

    struct api_response reply;
    if (upload->failure) {
        struct error err;
        error_set(&err, upload->failure, "cannot take this request body (%m); the limit is %s",
                  text_size(MAX_BODY_BYTES).text);
        reply = routes_refuse(&err);
    } else {
        reply = routes_serve(backend, &(struct api_request){ method, path, upload->bytes,
                                                             upload->length, user_of(connection) });
    }
    return respond(connection, &reply);
}

static void forget_request(void *unused, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode why)
{
    (void)unused, (void)connection, (void)why;
    struct upload *upload = *state;
    if (upload)
        free(upload->bytes);
    free(upload);
}

/* Unescaping the whole path would cut it at %00, and turn %2F into a separator. */
static size_t keep_escapes(void *unused, struct MHD_Connection *connection, char *text)
{
    (void)unused, (void)connection;
    return strlen(text);
}

int http_start(int listen_fd, struct api_backend *backend, struct http_server **out,
               struct error *err)
{
    /* clang-format off */
    *out = (struct http_server *)MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC,
        0, NULL, NULL, handle, backend,
        MHD_OPTION_LISTEN_SOCKET, listen_fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_COMPLETED, forget_request, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_END);
    /* clang-format on */
    return *out ? 0 : fail(err, EIO, "cannot start the HTTP server");
}

void http_stop(struct http_server *server)
{
    if (server)
        MHD_stop_daemon((struct MHD_Daemon *)server);
}
