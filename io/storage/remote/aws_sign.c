#include "io/storage/remote/aws_sign.h"

#include <ctype.h>

#include "base/text.h"
#include "io/storage/remote/digest.h"
#include "io/storage/remote/url.h"

static bool hash_in_hex(const char *text, char *out)
{
    uint8_t digest[DIGEST_BYTES];
    if (!digest_text(text, digest))
        return false;
    digest_hex(digest, sizeof digest, out);
    return true;
}

/* "name\tvalue", which sorts by name, in lower case and with single spaces. */
static char *canonical_header(const char *line)
{
    char *copy = malloc(strlen(line) + 2), *out = copy;
    if (!copy)
        return NULL;
    for (; *line && *line != ':'; line++)
        *out++ = (char)tolower((unsigned char)*line);
    *out++ = '\t';
    for (line += *line == ':'; *line; line++)
        if (!isblank((unsigned char)*line))
            *out++ = *line;
        else if (out[-1] != '\t' && line[1] && !isblank((unsigned char)line[1]))
            *out++ = ' ';
    *out = '\0';
    return copy;
}

/* Gives the lines that are signed, and their names. Only these must be, and proxies change others.
 */
static bool list_headers(const struct attempt *attempt, const char *host, char **lines,
                         char **names)
{
    AUTO_STRINGS struct strings sorted = { 0 };
    if (!headers_find(&attempt->headers, "Host") &&
        !strings_take(&sorted, text_format("host\t%s", host)))
        return false;
    for (size_t i = 0; i < attempt->headers.count; i++) {
        const char *line = attempt->headers.items[i];
        if ((!strncasecmp(line, "x-amz-", 6) || !strncasecmp(line, "host:", 5)) &&
            !strings_take(&sorted, canonical_header(line)))
            return false;
    }
    strings_sort(&sorted);
    size_t bytes = 1;
    for (size_t i = 0; i < sorted.count; i++)
        bytes += strlen(sorted.items[i]) + 1;
    *lines = calloc(bytes, 1);
    *names = calloc(bytes, 1);
    for (size_t i = 0; *lines && *names && i < sorted.count; i++) {
        char *value = sorted.items[i];
        const char *name = strsep(&value, "\t");
        text_append(*lines, bytes, "%s:%s\n", name, value);
        text_append(*names, bytes, "%s%s", i ? ";" : "", name);
    }
    return *lines && *names;
}

static bool sign_text(const struct aws_keys *keys, const char *const *steps, char *signature)
{
    char first[sizeof keys->secret + 4] = "";
    uint8_t key[DIGEST_BYTES], next[DIGEST_BYTES];
    text_append(first, sizeof first, "AWS4%s", keys->secret);
    if (!digest_keyed(first, strlen(first), *steps, key))
        return false;
    while (*++steps) {
        if (!digest_keyed(key, sizeof key, *steps, next))
            return false;
        memcpy(key, next, sizeof key);
    }
    digest_hex(key, sizeof key, signature);
    return true;
}

/* As libcurl will send it. */
static char *host_of(const char *url)
{
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0),
                   *port = url_part(url, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
    return host ? text_format("%s%s%s", host, port ? ":" : "", port ? port : "") : NULL;
}

int aws_sign(struct attempt *attempt, const struct aws_keys *keys, const char *region,
             const char *service, const char *body, struct error *err)
{
    char stamp[20], day[9] = "", payload[DIGEST_HEX_BYTES], hash[DIGEST_HEX_BYTES];
    struct tm now;
    strftime(stamp, sizeof stamp, "%Y%m%dT%H%M%SZ", gmtime_r(&(time_t){ time(NULL) }, &now));
    memcpy(day, stamp, sizeof day - 1);
    AUTO_FREE char *host = host_of(attempt->url), *lines = NULL, *names = NULL;
    if (!host)
        return fail(err, EINVAL, "its bucket, region or endpoint makes no valid URL");
    struct strings *headers = &attempt->headers;
    if (!hash_in_hex(body ? body : "", payload) ||
        !strings_take(headers, text_format("x-amz-date: %s", stamp)) ||
        !strings_take(headers, text_format("x-amz-content-sha256: %s", payload)) ||
        (*keys->token &&
         !strings_take(headers, text_format("x-amz-security-token: %s", keys->token))) ||
        !list_headers(attempt, host, &lines, &names))
        return fail_memory(err);

    const char *path = strstr(attempt->url, "://") + strlen("://");
    path += strcspn(path, "/?");
    int path_bytes = (int)strcspn(path, "?");
    const char *query = path + path_bytes + (path[path_bytes] == '?');
    AUTO_FREE char *request =
        text_format("%s\n%s%.*s\n%s\n%s\n%s\n%s", body ? "POST" : "GET", path_bytes ? "" : "/",
                    path_bytes, path, query, lines, names, payload);
    AUTO_FREE char *scope = text_format("%s/%s/%s/aws4_request", day, region, service);
    AUTO_FREE char *text = scope && hash_in_hex(request, hash)
                               ? text_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", stamp, scope, hash)
                               : NULL;
    const char *const steps[] = { day, region, service, "aws4_request", text, NULL };
    bool done =
        text && sign_text(keys, steps, hash) &&
        strings_take(headers, text_format("Authorization: AWS4-HMAC-SHA256 Credential=%s/%s, "
                                          "SignedHeaders=%s, Signature=%s",
                                          keys->id, scope, names, hash));
    return done ? 0 : fail_memory(err);
}
