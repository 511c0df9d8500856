#include "io/source/pattern.h"

#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

#define MAX_EXPANDED_BYTES (256 * MIB)
enum { MAX_BRACES = 64 };

struct range {
    int64_t first, last, step;
    int digits; /* to pad to; -1 for a range of letters */
};

static const char *matching_brace(const char *open)
{
    unsigned depth = 0;
    for (const char *at = open; *at; at++) {
        depth += *at == '{';
        if (*at == '}' && !--depth)
            return at;
    }
    return NULL;
}

/* Returns the next comma outside nested braces, or `close`. */
static const char *alternative_end(const char *at, const char *close)
{
    for (; at < close && *at != ','; at++)
        if (*at == '{')
            at = matching_brace(at);
    return at;
}

static bool parse_bound(const char **at, int64_t *value, int *digits, bool *padded)
{
    size_t length = strspn(*at, "0123456789");
    if (!length || length > 18)
        return false;
    *value = strtoll(*at, NULL, 10);
    *padded |= length > 1 && **at == '0';
    *digits = MAX(*digits, (int)length);
    *at += length;
    return true;
}

static bool skip_dots(const char **at)
{
    bool found = !strncmp(*at, "..", 2);
    *at += found ? 2 : 0;
    return found;
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool parse_range(const char *at, const char *close, struct range *range)
{
    *range = (struct range){ .step = 1 };
    bool padded = false;
    if (close - at >= 4 && is_letter(at[0]) && !strncmp(at + 1, "..", 2) && is_letter(at[3])) {
        *range = (struct range){ at[0], at[3], 1, -1 };
        at += 4;
    } else if (!parse_bound(&at, &range->first, &range->digits, &padded) || !skip_dots(&at) ||
               !parse_bound(&at, &range->last, &range->digits, &padded)) {
        return false;
    } else if (!padded) {
        range->digits = 0;
    }
    int step_digits = 0;
    if (skip_dots(&at) && !parse_bound(&at, &range->step, &step_digits, &padded))
        return false;
    range->step = MAX(range->step, 1) * (range->last < range->first ? -1 : 1);
    return at == close;
}

static int expand(const char *pattern, struct strings *out, struct error *err);

static int expand_with(const char *pattern, const char *open, const char *choice, size_t length,
                       struct strings *out, struct error *err)
{
    AUTO_FREE char *chosen = text_format("%.*s%.*s%s", (int)(open - pattern), pattern, (int)length,
                                         choice, matching_brace(open) + 1);
    return chosen ? expand(chosen, out, err) : fail_memory(err);
}

static int expand_range(const char *pattern, const char *open, const struct range *range,
                        struct strings *out, struct error *err)
{
    int64_t count = (range->last - range->first) / range->step + 1;
    for (int64_t i = 0; i < count; i++) {
        int64_t value = range->first + i * range->step;
        char text[32] = { (char)value };
        if (range->digits >= 0)
            snprintf(text, sizeof text, "%0*" PRId64, range->digits, value);
        TRY(expand_with(pattern, open, text, strlen(text), out, err));
    }
    return 0;
}

static int expand(const char *pattern, struct strings *out, struct error *err)
{
    for (const char *open = strchr(pattern, '{'); open; open = strchr(open + 1, '{')) {
        const char *close = matching_brace(open);
        struct range range;
        if (!close)
            return fail(err, EINVAL, "a '{' is never closed");
        if (parse_range(open + 1, close, &range))
            return expand_range(pattern, open, &range, out, err);
        if (alternative_end(open + 1, close) == close)
            continue;
        for (const char *at = open + 1, *end; at <= close; at = end + 1) {
            end = alternative_end(at, close);
            TRY(expand_with(pattern, open, at, (size_t)(end - at), out, err));
        }
        return 0;
    }
    if (out->count >= MAX_PATTERN_PATHS)
        return fail(err, E2BIG, "names more than %d files; narrow its ranges", MAX_PATTERN_PATHS);
    if (out->count * strlen(pattern) > MAX_EXPANDED_BYTES)
        return fail(err, E2BIG, "its names take more than %s; narrow its ranges",
                    text_size(MAX_EXPANDED_BYTES).text);
    return strings_add(out, pattern) ? 0 : fail_memory(err);
}

int pattern_expand_braces(const char *pattern, struct strings *out, struct error *err)
{
    size_t braces = 0;
    for (const char *open = strchr(pattern, '{'); open; open = strchr(open + 1, '{'))
        braces++;
    if (braces > MAX_BRACES)
        return fail(err, E2BIG, "has more than %d pairs of braces; pass a list instead",
                    MAX_BRACES);
    return expand(pattern, out, err);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* The length of the longest folder at the start of the pattern that exists as it is written. */
static size_t literal_folder_bytes(const char *pattern)
{
    char folder[PATH_MAX];
    size_t length = 0;
    for (const char *slash = strchr(pattern, '/'); slash; slash = strchr(slash + 1, '/')) {
        *(char *)mempcpy(folder, pattern, (size_t)(slash - pattern) + 1) = '\0';
        if (!exists(folder))
            break;
        length = strlen(folder);
    }
    return length;
}

static int expand_glob(const char *path, size_t literal_bytes, struct strings *out,
                       struct error *err)
{
    if (!strpbrk(path + literal_bytes, "*?[") || exists(path))
        return strings_add(out, path) ? 0 : fail_memory(err);
    AUTO_FREE char *escaped = malloc(strlen(path) + literal_bytes + 1);
    if (!escaped)
        return fail_memory(err);
    for (size_t from = 0, to = 0; !from || path[from - 1]; escaped[to++] = path[from++])
        if (from < literal_bytes && strchr("*?[\\", path[from]))
            escaped[to++] = '\\';

    /* The daemon stays in the C locale, so glob sorts by byte. */
    glob_t found;
    int result = glob(escaped, 0, NULL, &found);
    bool added = result != GLOB_NOSPACE;
    for (size_t i = 0; !result && added && i < found.gl_pathc; i++)
        added = strings_add(out, found.gl_pathv[i]);
    globfree(&found);
    if (!added)
        return fail_memory(err);
    if (result)
        return fail(
            err, ENOENT,
            "%.400s: matches no file; check the pattern, and that the daemon may list the folder",
            path);
    return 0;
}

int pattern_expand(const char *pattern, struct strings *out, struct error *err)
{
    if (exists(pattern))
        return strings_add(out, pattern) ? 0 : fail_memory(err);
    if (strlen(pattern) >= PATH_MAX)
        return fail(err, ENAMETOOLONG, "%.60s...: a pattern may have %d bytes; pass a list instead",
                    pattern, PATH_MAX - 1);
    size_t literal_bytes = literal_folder_bytes(pattern);
    AUTO_STRINGS struct strings names = { 0 };
    if (pattern_expand_braces(pattern + literal_bytes, &names, err) < 0)
        return fail(err, err->code, "%.400s: %s", pattern, err->message);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = text_format("%.*s%s", (int)literal_bytes, pattern, names.items[i]);
        TRY(path ? expand_glob(path, literal_bytes, out, err) : fail_memory(err));
        if (names.count > 1 &&
            (out->count > MAX_PATTERN_PATHS || out->count * strlen(path) > MAX_EXPANDED_BYTES))
            return fail(err, E2BIG, "%.400s: names too many files; narrow its ranges", pattern);
    }
    return 0;
}
