#include "base/location.h"

#include <string.h>

#include "base/text.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool location_is_url(const char *location)
{
    size_t scheme = strspn(location, ALPHANUMERIC);
    return scheme && text_begins(location + scheme, "://");
}

bool location_is_pipe(const char *location)
{
    return text_begins(location, PIPE_PREFIX);
}

bool location_is_local(const char *location)
{
    return !location_is_url(location) && !location_is_pipe(location);
}

const char *location_end(const char *list)
{
    for (const char *colons; (colons = strstr(list, "::"));) {
        list = colons + strspn(colons, ALPHANUMERIC ":.%");
        if (*list != ']')
            return colons;
    }
    return list + strlen(list);
}

/* Copies the word [at, end), without a URL's secrets. Returns the end of the copy. */
static char *copy_word(char *out, const char *at, const char *end)
{
    const char *host = memmem(at, (size_t)(end - at), "://", 3);
    if (!host)
        return mempcpy(out, at, (size_t)(end - at));
    /* In a bucket or on the hub, a question mark is part of a name or a pattern. */
    bool has_query = !text_begins(at, "s3://") && !text_begins(at, "hf://");
    host += 3;
    out = mempcpy(out, at, (size_t)(host - at));
    const char *user_end = memrchr(host, '@', MIN(strcspn(host, "/"), (size_t)(end - host)));
    if (user_end)
        out = stpcpy(out, HIDDEN);
    at = user_end ? user_end : host;
    const char *query = has_query ? memchr(at, '?', (size_t)(end - at)) : NULL;
    out = mempcpy(out, at, (size_t)((query ? query : end) - at));
    return query ? stpcpy(out, "?" HIDDEN) : out;
}

static bool names_data(const char *word, size_t length)
{
    const char *path = word + strspn(word, "'\"");
    if (location_is_url(path))
        return true;
    /* Keys in base 64 have slashes too, but no dots. */
    return *path == '/' && memchr(word, '.', length);
}

static char *redact_words(const char *text, bool command)
{
    /* No word grows by more than two marks, and one that gets both has at least five bytes. */
    char *copy = malloc(6 * strlen(text) + sizeof HIDDEN), *out = copy;
    bool hiding = false;
    for (const char *at = text; copy && *at;) {
        size_t length = strcspn(at, " \t\n"), spaces = strspn(at + length, " \t\n");
        bool shown = !command || (at == text && !memchr(at, '=', length)) || names_data(at, length);
        if (shown)
            out = copy_word(out, at, at + length);
        else if (!hiding)
            out = stpcpy(out, HIDDEN);
        if (spaces && (shown || !hiding))
            *out++ = ' ';
        hiding = !shown;
        at += length + spaces;
    }
    if (copy)
        *out = '\0';
    return copy;
}

char *location_redact_urls(const char *text)
{
    return redact_words(text, false);
}

char *location_redact(const char *location)
{
    if (location_is_local(location))
        return strdup(location);
    if (location_is_url(location)) {
        char *copy = malloc(strlen(location) + 2 * sizeof HIDDEN);
        if (copy)
            *copy_word(copy, location, location + strlen(location)) = '\0';
        return copy;
    }
    const char *command = location + strlen(PIPE_PREFIX);
    AUTO_FREE char *words = redact_words(command + strspn(command, " "), true);
    return words ? text_format(PIPE_PREFIX "%s", words) : NULL;
}
