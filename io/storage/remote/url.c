#include "io/storage/remote/url.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

bool path_lies_under(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    while (length && folder[length - 1] == '/')
        length--;
    return !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
}

/* libcurl's own parser, so that what is judged is what would be fetched. */
char *url_part(const char *url, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    CURLU *parsed = curl_url();
    if (parsed && !curl_url_set(parsed, CURLUPART_URL, url, flags & CURLU_PATH_AS_IS))
        curl_url_get(parsed, part, &text, flags);
    curl_url_cleanup(parsed);
    char *copy = text ? strdup(text) : NULL;
    curl_free(text);
    return copy;
}

bool url_has_scheme(const char *url, const char *scheme)
{
    return !strncasecmp(url, scheme, strlen(scheme));
}

bool url_is_web(const char *url)
{
    return url_has_scheme(url, "http://") || url_has_scheme(url, "https://");
}

static bool same_part(const char *a, const char *b, CURLUPart part)
{
    AUTO_FREE char *left = url_part(a, part, CURLU_DEFAULT_PORT),
                   *right = url_part(b, part, CURLU_DEFAULT_PORT);
    return left && right && !strcasecmp(left, right);
}

bool url_same_origin(const char *a, const char *b)
{
    return same_part(a, b, CURLUPART_SCHEME) && same_part(a, b, CURLUPART_HOST) &&
           same_part(a, b, CURLUPART_PORT);
}

/* A host that begins with "*." stands for all those below the rest. */
static bool web_url_lies_under(const char *url, const char *allowed)
{
    AUTO_FREE char *parsable = strdup(allowed);
    if (!parsable)
        return false;
    char *star = strstr(parsable, "://") + strlen("://");
    bool any_host = text_begins(star, "*.");
    if (any_host)
        *star = 'x';
    AUTO_FREE char *host = url_part(url, CURLUPART_HOST, 0),
                   *domain = url_part(parsable, CURLUPART_HOST, 0),
                   *path = url_part(url, CURLUPART_PATH, 0),
                   *folder = url_part(parsable, CURLUPART_PATH, 0);
    if (!host || !domain || !path || !folder)
        return false;
    /* A server may take an escaped ".." for the real thing. */
    char *plain = curl_easy_unescape(NULL, path, 0, NULL);
    bool climbs = !plain || strstr(plain, "..");
    curl_free(plain);
    return !climbs && (any_host ? text_ends(host, domain + 1) : !strcasecmp(host, domain)) &&
           same_part(url, parsable, CURLUPART_SCHEME) && same_part(url, parsable, CURLUPART_PORT) &&
           path_lies_under(path, folder);
}

/* Names in a bucket or on the hub are plain text. A repository includes its revisions. */
static bool name_lies_under(const char *url, const char *allowed)
{
    bool revision =
        url_has_scheme(url, "hf://") && text_begins(url, allowed) && url[strlen(allowed)] == '@';
    return !strstr(url, "..") && (revision || path_lies_under(url, allowed));
}

bool url_is_allowed(const struct strings *allow, const char *url)
{
    for (size_t i = 0; allow && i < allow->count; i++) {
        const char *allowed = allow->items[i];
        if (*allowed != '/' &&
            (url_is_web(allowed) ? web_url_lies_under : name_lies_under)(url, allowed))
            return true;
    }
    return !allow;
}

char *url_escape(const char *text, bool keep_slashes)
{
    char *escaped = curl_easy_escape(NULL, text, 0), *copy = escaped ? strdup(escaped) : NULL;
    for (char *at = copy; keep_slashes && at && (at = strstr(at, "%2F")); at++) {
        *at = '/';
        memmove(at + 1, at + 3, strlen(at + 3) + 1);
    }
    curl_free(escaped);
    return copy;
}

char *url_unescape(const char *text)
{
    char *plain = curl_easy_unescape(NULL, text, 0, NULL), *copy = plain ? strdup(plain) : NULL;
    curl_free(plain);
    return copy;
}
