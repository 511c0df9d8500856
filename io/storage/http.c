/* HTTP, HTTPS and S3 through libcurl. The transfer runs only while bytes are wanted, and one that
 * breaks off goes on at its byte. Redirects are followed here, so that each can be checked. */
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/text.h"
#include "io/storage/access.h"
#include "io/storage/input.h"
#include "io/storage/s3.h"

/* The wait for a silent server doubles each time, for those that are just slow to start. */
#define STALL_NS (8 * SECOND)
#define PATIENCE_NS (300 * SECOND)
#define IMPATIENCE_NS (3 * SECOND)
#define FIRST_RETRY_NS (50 * MILLISECOND)
#define LONGEST_RETRY_NS (5 * SECOND)
enum { MAX_REDIRECTS = 10, POLL_MS = 50 };

struct remote {
    struct input input;
    const char *location, *shown;
    char *url, *redirected;
    CURLM *multi;
    CURL *easy; /* null between attempts */
    struct curl_slist *headers;
    char cause[CURL_ERROR_SIZE];

    struct reply {
        uint64_t position; /* of the body's next byte */
        char tag[128];
        bool began;
        int failure;
    } reply;
    char tag[128]; /* the first reply's ETag */
    uint64_t received, total;
    bool finished, answered;
    unsigned redirects, failures, stalls;
    int64_t failing_since, heard_at;

    uint8_t *buffer;
    size_t taken, filled, capacity;
};

static size_t on_header(char *data, size_t one, size_t length, void *argument)
{
    (void)one;
    struct remote *remote = argument;
    char line[sizeof remote->tag] = "";
    memcpy(line, data, MIN(length, sizeof line - 1)); /* libcurl's has no null byte */
    if (!strncasecmp(line, "etag:", strlen("etag:")))
        snprintf(remote->reply.tag, sizeof remote->reply.tag, "%s", line + strcspn(line, "\""));
    if (!strncasecmp(line, "content-range:", strlen("content-range:")))
        remote->reply.position = strtoull(line + strcspn(line, "0123456789"), NULL, 10);
    remote->heard_at = now_ns();
    remote->answered = true;
    return length;
}

static long status_of(const struct remote *remote)
{
    long status = 0;
    curl_easy_getinfo(remote->easy, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

/* A server may ignore the range and start over, but it mustn't serve another file. */
static int begin_body(struct remote *remote)
{
    struct reply *reply = &remote->reply;
    long status = status_of(remote);
    curl_off_t length = -1;
    reply->began = true;
    if (status != 200 && status != 206)
        return ENOMSG;
    if (status == 200) {
        reply->position = 0;
        curl_easy_getinfo(remote->easy, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
    }
    if (!remote->received) {
        remote->total = (uint64_t)length;
        memcpy(remote->tag, reply->tag, sizeof remote->tag);
    }
    bool resized =
        length >= 0 && remote->total != UNKNOWN_SIZE && remote->total != (uint64_t)length;
    bool retagged = *remote->tag && *reply->tag && strcmp(remote->tag, reply->tag) != 0;
    return resized || retagged ? ESTALE : reply->position > remote->received ? ERANGE : 0;
}

static size_t on_body(char *data, size_t one, size_t length, void *argument)
{
    (void)one;
    struct remote *remote = argument;
    struct reply *reply = &remote->reply;
    if (!reply->began)
        reply->failure = begin_body(remote);
    if (!reply->failure &&
        !ARRAY_RESERVE(remote->buffer, remote->capacity, remote->filled + length + 1))
        reply->failure = ENOMEM;
    if (reply->failure)
        return 0;
    size_t old = MIN(length, remote->received - reply->position);
    memcpy(remote->buffer + remote->filled, data + old, length - old);
    remote->filled += length - old;
    remote->received += length - old;
    reply->position += length;
    remote->heard_at = now_ns();
    if (length > old)
        remote->failures = remote->stalls = 0;
    return length;
}

static const char *certificates(void)
{
    static const char *const names[] = { "AWS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE" };
    static const char red_hat[] = "/etc/pki/tls/certs/ca-bundle.crt";
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *path = getenv(names[i]);
        if (path && *path)
            return path;
    }
    /* A wheel's libcurl knows only the place where its builder's system keeps them. */
    return access(red_hat, R_OK) == 0 ? red_hat : NULL;
}

/* Headers and signatures go only to the origin that they were meant for. */
static bool add_credentials(struct remote *remote)
{
    const struct strings *headers = &remote->input.context.set->headers;
    if (remote->redirected && !access_same_origin(remote->url, remote->redirected))
        return true;
    for (size_t i = 0; i < headers->count; i++) {
        struct curl_slist *longer = curl_slist_append(remote->headers, headers->items[i]);
        if (!longer)
            return false;
        remote->headers = longer;
    }
    return !s3_is_url(remote->location) || s3_sign(remote->easy, &remote->headers);
}

static int begin_attempt(struct remote *remote, struct error *err)
{
    char range[32];
    CURL *easy = remote->easy = curl_easy_init();
    if (!easy || !add_credentials(remote) ||
        curl_easy_setopt(easy, CURLOPT_URL, remote->redirected ? remote->redirected : remote->url))
        return fail_memory(err);
    snprintf(range, sizeof range, "%" PRIu64 "-", remote->received);
    if ((remote->received && curl_easy_setopt(easy, CURLOPT_RANGE, range)) ||
        (certificates() && curl_easy_setopt(easy, CURLOPT_CAINFO, certificates())))
        return fail_memory(err);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, remote->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "echod/" PACKAGE_VERSION);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* A proxy's answer isn't the server's. */
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, 256L * 1024);
    /* Under HTTP/2 libcurl would buffer tens of megabytes for a reader that pauses. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, remote->cause);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, remote);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, remote);
    remote->reply = (struct reply){ 0 };
    remote->cause[0] = '\0';
    return curl_multi_add_handle(remote->multi, easy) ? fail_memory(err) : 0;
}

static void end_attempt(struct remote *remote)
{
    if (remote->easy)
        curl_multi_remove_handle(remote->multi, remote->easy);
    curl_easy_cleanup(remote->easy);
    curl_slist_free_all(remote->headers);
    remote->easy = NULL;
    remote->headers = NULL;
}

static int follow_redirect(struct remote *remote, const char *target, struct error *err)
{
    if (++remote->redirects > MAX_REDIRECTS)
        return fail(err, ELOOP, "the server redirects more than %d times", MAX_REDIRECTS);
    if (strncasecmp(target, "http://", 7) != 0 && strncasecmp(target, "https://", 8) != 0)
        return fail(err, EPROTO, "the server redirects to something other than HTTP");
    if (access_check(remote->input.context.set->allow, target, err) < 0)
        return fail(err, EPERM, "it redirects to %s", err->message);
    free(remote->redirected);
    remote->redirected = strdup(target);
    return remote->redirected ? 0 : fail_memory(err);
}

/* -EAGAIN is a failure that may pass. */
static int judge_status(struct remote *remote, long status, struct error *err)
{
    const char *target = NULL;
    curl_easy_getinfo(remote->easy, CURLINFO_REDIRECT_URL, &target);
    if (status / 100 == 3 && target)
        return follow_redirect(remote, target, err);
    /* The connection broke just after the last byte. */
    remote->finished = status == 416 && remote->received && remote->total == UNKNOWN_SIZE;
    if (remote->finished)
        return 0;
    if (status >= 500 || status == 408 || status == 429)
        return fail(err, EAGAIN, "the server answers HTTP %ld", status);
    const char *hint = status == 401 || status == 403 ? "check \"headers\" or the URL's credentials"
                                                      : "check the URL";
    return fail(err, EIO, "the server answers HTTP %ld%s; %s", status,
                status == 404   ? " (not found)"
                : status == 403 ? " (forbidden)"
                                : "",
                s3_is_url(remote->location) ? s3_hint() : hint);
}

static int judge(struct remote *remote, CURLcode code, struct error *err)
{
    long status = status_of(remote);
    int failure = remote->reply.failure;
    if (status >= 200 && status != 200 && status != 206)
        return judge_status(remote, status, err);
    if (failure == ENOMEM || code == CURLE_OUT_OF_MEMORY)
        return fail_memory(err);
    if (failure)
        return fail(err, ESTALE,
                    failure == ESTALE ? "it changed on the server while it was read"
                                      : "the server sent another range than was asked for");
    remote->finished = remote->total == UNKNOWN_SIZE ? !code : remote->received >= remote->total;
    if (remote->finished)
        return 0;
    bool lasting = code == CURLE_URL_MALFORMAT || code == CURLE_UNSUPPORTED_PROTOCOL ||
                   code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    return fail(err, lasting ? EIO : EAGAIN, "at byte %" PRIu64 ": %s", remote->received,
                !code            ? "the reply ended early"
                : *remote->cause ? remote->cause
                                 : curl_easy_strerror(code));
}

/* Runs the transfer until it has given bytes, or has ended. */
static int advance(struct remote *remote, struct error *err)
{
    if (!remote->easy)
        TRY(begin_attempt(remote, err));
    for (remote->heard_at = now_ns();;) {
        int running, queued;
        TRY(input_check_stop(&remote->input, err));
        if (curl_multi_perform(remote->multi, &running))
            return fail_memory(err);
        if (remote->filled)
            return 0;
        const CURLMsg *message = curl_multi_info_read(remote->multi, &queued);
        int64_t silence = now_ns() - remote->heard_at;
        if (message || silence > STALL_NS << MIN(remote->stalls, 4U)) {
            remote->stalls += !message;
            int result = message ? judge(remote, message->data.result, err)
                                 : fail(err, EAGAIN,
                                        "at byte %" PRIu64 ": the server was silent for %d seconds",
                                        remote->received, (int)(silence / SECOND));
            end_attempt(remote);
            return result;
        }
        curl_multi_poll(remote->multi, NULL, 0, POLL_MS, NULL);
    }
}

static int back_off(struct remote *remote, struct error *err)
{
    if (!remote->failures++) {
        remote->failing_since = now_ns();
        log_warning("%s: %s; trying again", remote->shown, err->message);
    }
    int64_t spent = now_ns() - remote->failing_since;
    if (spent >
        (remote->input.context.impatient && !remote->answered ? IMPATIENCE_NS : PATIENCE_NS))
        return fail(err, EIO, "%s (tried %u times in %d seconds)", err->message, remote->failures,
                    (int)(spent / SECOND));
    /* From the start again, as a redirect's signed link may have run out. */
    free(remote->redirected);
    remote->redirected = NULL;
    remote->redirects = 0;
    return input_pause(&remote->input,
                       MIN(FIRST_RETRY_NS << MIN(remote->failures - 1, 10U), LONGEST_RETRY_NS),
                       err);
}

static ssize_t read_remote(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    struct remote *remote = CONTAINER_OF(input, struct remote, input);
    if (remote->taken == remote->filled)
        remote->taken = remote->filled = 0;
    while (!remote->filled) {
        if (remote->finished)
            return 0;
        int result = advance(remote, err);
        TRY(result == -EAGAIN ? back_off(remote, err) : result);
    }
    length = MIN(length, remote->filled - remote->taken);
    memcpy(out, remote->buffer + remote->taken, length);
    remote->taken += length;
    return (ssize_t)length;
}

static void close_remote(struct input *input)
{
    struct remote *remote = CONTAINER_OF(input, struct remote, input);
    end_attempt(remote);
    curl_multi_cleanup(remote->multi);
    free(remote->url);
    free(remote->redirected);
    free(remote->buffer);
    free(remote);
}

/* Before 7.84, this isn't safe once other threads run. */
#if LIBCURL_VERSION_NUM < 0x075400
__attribute__((constructor))
#endif
static void
start_libcurl(void)
{
    curl_global_init(CURL_GLOBAL_DEFAULT);
}

int remote_open(const struct input_context *context, uint32_t file, struct input **out,
                struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_libcurl);
    const char *location = context->set->locations.items[file];
    struct remote *remote = malloc(sizeof *remote);
    if (!remote)
        return fail_memory(err);
    *remote =
        (struct remote){ .input = { read_remote, close_remote, *context, UNKNOWN_SIZE, 0 },
                         .location = location,
                         .shown = context->set->paths.items[file],
                         .url = s3_is_url(location) ? s3_http_url(location) : strdup(location),
                         .multi = curl_multi_init(),
                         .total = UNKNOWN_SIZE };
    *out = &remote->input;
    return remote->url && remote->multi ? 0 : fail_memory(err);
}
