#include "ctl/request.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "client/include/echod.h"
#include "client/include/protocol.h"

static int transfer(const char *folder, const char *method, const char *url, const char *body,
                    FILE *out, long *status, struct error *err)
{
    /* By way of a descriptor, as the path may be too long for a socket's address. */
    char socket_path[64];
    AUTO_CLOSE int fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    snprintf(socket_path, sizeof socket_path, "/proc/self/fd/%d/" API_SOCKET_NAME, fd);
    CURL *easy = curl_easy_init();
    CURLcode code =
        easy ? curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, socket_path) : CURLE_OUT_OF_MEMORY;
    if (!code) {
        curl_easy_setopt(easy, CURLOPT_PROXY, "");
        curl_easy_setopt(easy, CURLOPT_URL, url);
        curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, method);
        curl_easy_setopt(easy, CURLOPT_WRITEDATA, out);
        if (body)
            curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body);
        code = curl_easy_perform(easy);
        curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, status);
    }
    curl_easy_cleanup(easy);
    return code ? fail(err, EIO, "the daemon in %s gave no answer (%s); see its log", folder,
                       curl_easy_strerror(code))
                : 0;
}

int request(struct invocation *invocation, const char *method, const char *stream, const char *path,
            const json_t *body, json_t **reply, struct error *err)
{
    char folder[PATH_MAX];
    if (echod_find_daemon(invocation->runtime_dir, folder, sizeof folder) < 0)
        return fail(err, ECONNREFUSED, "%s", echod_error());
    char *name = curl_easy_escape(NULL, stream ? stream : "", 0);
    AUTO_FREE char *url =
        name ? text_format("http://localhost/v1%s%s%s", stream ? "/streams/" : "", name, path)
             : NULL;
    AUTO_FREE char *sent = body ? json_dumps(body, JSON_COMPACT) : NULL, *text = NULL;
    curl_free(name);
    size_t length;
    long status = 0;
    FILE *out = url && (sent || !body) ? open_memstream(&text, &length) : NULL;
    if (!out)
        return fail_memory(err);
    int result = transfer(folder, method, url, sent, out, &status, err);
    fclose(out);
    TRY(result);
    *reply = json_loadb(text, length, JSON_ALLOW_NUL, NULL);
    if (!*reply)
        return fail(err, EIO, "the daemon in %s gave an answer that isn't JSON", folder);
    return status < 400 ? 0
                        : fail(err,
                               status == 400   ? EINVAL
                               : status == 404 ? ENOENT
                                               : EIO,
                               "%s", text_at(json_object_get(*reply, "error"), "message"));
}
