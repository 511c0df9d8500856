#include "io/storage/access.h"

#include <curl/curl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/location.h"
#include "base/text.h"

static bool lies_under(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

static bool allows_real_path(const struct strings *allow, const char *path)
{
    char folder[PATH_MAX];
    for (size_t i = 0; i < allow->count; i++)
        if (allow->items[i][0] == '/' && lies_under(path, allow->items[i]))
            return true;
    for (size_t i = 0; i < allow->count; i++)
        if (allow->items[i][0] == '/' && realpath(allow->items[i], folder) &&
            lies_under(path, folder))
            return true;
    return false;
}

static bool allows_path(const struct strings *allow, const char *path)
{
    char existing[PATH_MAX], real[PATH_MAX];
    snprintf(existing, sizeof existing, "%s", path);
    while (!realpath(existing, real)) {
        char *slash = strrchr(existing, '/');
        if (!slash || !strcmp(slash, "/.."))
            return false;
        *slash = '\0';
    }
    return allows_real_path(allow, real);
}

/* libcurl's own parser, so that what is judged is what would be fetched. */
static char *url_part(const char *url, CURLUPart part)
{
    char *text = NULL;
    CURLU *parsed = curl_url();
    if (parsed && !curl_url_set(parsed, CURLUPART_URL, url, CURLU_NON_SUPPORT_SCHEME))
        curl_url_get(parsed, part, &text, CURLU_DEFAULT_PORT);
    curl_url_cleanup(parsed);
    return text;
}

bool access_same_origin(const char *a, const char *b)
{
    static const CURLUPart parts[] = { CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT };
    bool same = true;
    for (size_t i = 0; same && i < COUNT_OF(parts); i++) {
        char *left = url_part(a, parts[i]), *right = url_part(b, parts[i]);
        same = left && right ? !strcasecmp(left, right)
                             : !left && !right && parts[i] == CURLUPART_PORT;
        curl_free(left);
        curl_free(right);
    }
    return same;
}

static bool allows_url(const struct strings *allow, const char *url)
{
    char *path = url_part(url, CURLUPART_PATH);
    char *plain = path ? curl_easy_unescape(NULL, path, 0, NULL) : NULL;
    bool allowed = false;
    /* A server may take an escaped ".." for the real thing. */
    for (size_t i = 0; plain && !strstr(plain, "..") && !allowed && i < allow->count; i++) {
        char *folder = access_same_origin(url, allow->items[i])
                           ? url_part(allow->items[i], CURLUPART_PATH)
                           : NULL;
        allowed = folder && lies_under(path, folder);
        curl_free(folder);
    }
    curl_free(path);
    curl_free(plain);
    return allowed;
}

int access_refuse(const char *location, struct error *err)
{
    AUTO_FREE char *shown = location_redact(location);
    return fail(err, EPERM,
                "%.600s: outside what the daemon's \"allow\" list lets you read; ask its "
                "administrator, or run a daemon of your own",
                shown ? shown : "the source");
}

int access_check(const struct strings *allow, const char *location, struct error *err)
{
    if (!allow ||
        (location_is_url(location) ? allows_url(allow, location)
                                   : location_is_local(location) && allows_path(allow, location)))
        return 0;
    return access_refuse(location, err);
}

bool access_allows_fd(const struct strings *allow, int fd)
{
    char link[32], path[PATH_MAX];
    if (!allow)
        return true;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    return length > 0 && allows_real_path(allow, path);
}
