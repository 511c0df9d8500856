/* What tells one content of a remote file from another. A version never changes once it is made. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#define UNKNOWN_SIZE UINT64_MAX

enum mark_kind {
    MARK_NONE,
    MARK_WEAK_TAG, /* shows a change, but its being the same promises nothing */
    MARK_DATE,     /* Last-Modified */
    MARK_BARE_TAG, /* an ETag that a listing gave, or that lacks its quotes */
    MARK_TAG,
    MARK_HASH, /* of a file that cannot change, so no reply is compared with it */
};

struct version {
    uint64_t size; /* or UNKNOWN_SIZE */
    uint8_t kind;  /* enum mark_kind */
    bool ranges;   /* the server takes them */
    char mark[];   /* without "W/" and quotes */
};

/* Returns null when memory runs out. Free it with free(). */
struct version *version_new(uint64_t size, enum mark_kind kind, const char *mark, bool ranges);
struct version *version_copy(const struct version *version);
/* From a reply's ETag and Last-Modified, either of which may be null. */
struct version *version_of_reply(uint64_t size, const char *tag, const char *date, bool ranges);
/* Whether a reply with these is about other content. */
bool version_contradicts(const struct version *version, uint64_t size, const char *tag,
                         const char *date);

/* Whether bytes from separate replies can safely be joined, or kept. */
static inline bool version_is_firm(const struct version *version)
{
    return version->kind > MARK_WEAK_TAG && version->size != UNKNOWN_SIZE;
}
