#include "io/storage/remote/version.h"

#include <string.h>

#include "base/text.h"

static const char *inside_quotes(const char *tag, size_t *length)
{
    tag += text_begins(tag, "W/") ? 2 : 0;
    tag += *tag == '"';
    *length = strcspn(tag, "\"");
    return tag;
}

struct version *version_new(uint64_t size, enum mark_kind kind, const char *mark, bool ranges)
{
    size_t length;
    mark = inside_quotes(mark, &length);
    struct version *version = calloc(1, sizeof *version + length + 1);
    if (!version)
        return NULL;
    version->size = size;
    version->kind = length ? kind : MARK_NONE;
    version->ranges = ranges;
    memcpy(version->mark, mark, length);
    return version;
}

struct version *version_copy(const struct version *version)
{
    return version_new(version->size, version->kind, version->mark, version->ranges);
}

struct version *version_of_reply(uint64_t size, const char *tag, const char *date, bool ranges)
{
    if (!tag || !*tag)
        return version_new(size, MARK_DATE, date ? date : "", ranges);
    enum mark_kind kind = text_begins(tag, "W/") ? MARK_WEAK_TAG
                          : *tag == '"'          ? MARK_TAG
                                                 : MARK_BARE_TAG;
    return version_new(size, kind, tag, ranges);
}

bool version_contradicts(const struct version *version, uint64_t size, const char *tag,
                         const char *date)
{
    if (size != UNKNOWN_SIZE && version->size != UNKNOWN_SIZE && size != version->size)
        return true;
    const char *mark = version->kind == MARK_DATE ? date : tag;
    if (!mark || version->kind == MARK_NONE || version->kind == MARK_HASH)
        return false;
    size_t length;
    mark = inside_quotes(mark, &length);
    return length != strlen(version->mark) || memcmp(mark, version->mark, length) != 0;
}
