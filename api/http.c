#include "api/http.h"

#include <microhttpd.h>
#include <string.h>
#include <sys/socket.h>

#include "api/admission.h"
#include "base/text.h"

/* libmicrohttpd has no limit of its own on bodies. This one holds a list of 100,000 shards. */
#define MAX_BODY_BYTES (16 * MIB)
enum { MAX_CONNECTIONS = 1000, IDLE_SECONDS = 30 };

struct http_server {
    struct MHD_Daemon *daemon;
    struct api *api;
    bool over_tcp;
    struct admission admission;
};

struct upload {
    char *bytes;
    size_t length, capacity;
    int failure;
    struct caller caller;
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

static struct visit *visit_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static void note_connection(void *context, struct MHD_Connection *connection, void **state,
                            enum MHD_ConnectionNotificationCode what)
{
    struct http_server *server = context;
    struct visit *visit = *state;
    if (what == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (visit)
            admission_leave(&server->admission, visit);
        free(visit);
        return;
    }
    int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    struct ucred peer = { .uid = (uid_t)-1 };
    bool known = server->over_tcp ||
                 getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0;
    *state = visit = known ? malloc(sizeof *visit) : NULL;
    if (!visit) {
        shutdown(fd, SHUT_RDWR);
        return;
    }
    *visit = (struct visit){ .fd = fd, .user = peer.uid };
    admission_enter(&server->admission, visit);
}

static enum MHD_Result respond(struct MHD_Connection *connection, struct api_response reply)
{
    static const char policy[] = "default-src 'none'; script-src 'self'; style-src 'self'; "
                                 "connect-src 'self'; img-src data:; frame-ancestors 'none'";
    struct MHD_Response *response =
        reply.text
            ? MHD_create_response_from_buffer(strlen(reply.text), reply.text, MHD_RESPMEM_MUST_COPY)
            : NULL;
    free(reply.text);
    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.type);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CACHE_CONTROL, "no-store");
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    if (text_begins(reply.type, "text/html"))
        MHD_add_response_header(response, "Content-Security-Policy", policy);
    if (reply.status == MHD_HTTP_METHOD_NOT_ALLOWED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, reply.allow);
    if (reply.status == MHD_HTTP_UNAUTHORIZED)
        MHD_add_response_header(response, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    enum MHD_Result result = MHD_queue_response(connection, reply.status, response);
    MHD_destroy_response(response);
    return result;
}

/* The body of a request that will be refused isn't kept. */
static void identify(struct http_server *server, struct MHD_Connection *connection,
                     const char *path, struct upload *upload)
{
    upload->caller = caller_of_user(visit_of(connection)->user);
    if (server->over_tcp &&
        !keys_identify(
            &server->api->keys,
            MHD_lookup_connection_value(connection, MHD_HEADER_KIND, MHD_HTTP_HEADER_AUTHORIZATION),
            &upload->caller))
        upload->failure = route_needs_token(path) ? ENOKEY : ENODATA;
}

/* Called once for the headers, then for each piece of the body, and a last time to answer. */
static enum MHD_Result handle(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *data,
                              size_t *data_bytes, void **state)
{
    (void)version;
    struct http_server *server = context;
    struct upload *upload = *state;
    if (!upload) {
        *state = upload = visit_of(connection) ? calloc(1, sizeof *upload) : NULL;
        if (upload)
            identify(server, connection, path, upload);
        return upload ? MHD_YES : MHD_NO;
    }
    if (*data_bytes) {
        receive(upload, data, *data_bytes);
        *data_bytes = 0;
        return MHD_YES;
    }

    struct error err;
    /* Over a unix socket, a client that has only stopped sending can be told from one that left. */
    struct api_client client = { visit_of(connection)->fd, server->over_tcp ? POLLRDHUP : POLLHUP };
    struct api_request request = { method,         path,           upload->bytes,
                                   upload->length, upload->caller, server->over_tcp,
                                   client };
    if (upload->failure == ENOKEY)
        error_set(&err, ENOKEY,
                  "this needs \"Authorization: Bearer TOKEN\", with the file \"token\" in the "
                  "runtime directory, or a link from `echoctl dashboard`");
    else
        error_set(&err, upload->failure, "cannot take this request body (%m); the limit is %s",
                  text_size(MAX_BODY_BYTES).text);
    admission_await(&server->admission, visit_of(connection), false);
    struct api_response reply = upload->failure && upload->failure != ENODATA
                                    ? routes_refuse(&err)
                                    : routes_serve(server->api, &request);
    admission_await(&server->admission, visit_of(connection), true);
    return respond(connection, reply);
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

static int start(struct http_server *server, int listen_fd, const struct http_tls *tls,
                 struct error *err)
{
    struct MHD_OptionItem secure[] = {
        { tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
          tls ? (void *)tls->certificate : NULL },
        { MHD_OPTION_HTTPS_MEM_KEY, 0, tls ? (void *)tls->key : NULL },
        { MHD_OPTION_END, 0, NULL },
    };
    TRY(admission_start(&server->admission, err));
    /* clang-format off */
    server->daemon = MHD_start_daemon(
        MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC | (tls ? MHD_USE_TLS : 0),
        0, NULL, NULL, handle, server,
        MHD_OPTION_LISTEN_SOCKET, listen_fd,
        MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CONNECTIONS,
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS,
        MHD_OPTION_NOTIFY_CONNECTION, note_connection, server,
        MHD_OPTION_NOTIFY_COMPLETED, forget_request, NULL,
        MHD_OPTION_UNESCAPE_CALLBACK, keep_escapes, NULL,
        MHD_OPTION_ARRAY, secure,
        MHD_OPTION_END);
    /* clang-format on */
    if (server->daemon)
        return 0;
    admission_stop(&server->admission);
    return fail(err, EIO, "cannot start the HTTP server%s",
                tls ? "; check that tls_certificate and tls_key are PEM files that belong together"
                    : "");
}

int http_start(int listen_fd, struct api *api, const struct http_tls *tls, struct http_server **out,
               struct error *err)
{
    int family = 0;
    struct http_server *server = calloc(1, sizeof *server);
    if (!server)
        return fail_memory(err);
    getsockopt(listen_fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof family });
    server->api = api;
    server->over_tcp = family != AF_UNIX;
    int result = start(server, listen_fd, tls, err);
    if (result < 0)
        free(server);
    else
        *out = server;
    return result;
}

void http_stop(struct http_server *server)
{
    if (!server)
        return;
    /* Stopping would shut the socket down, also for a systemd that holds it for the next daemon. */
    int listen_fd = MHD_quiesce_daemon(server->daemon);
    MHD_stop_daemon(server->daemon);
    close_fd(&listen_fd);
    admission_stop(&server->admission);
    free(server);
}
