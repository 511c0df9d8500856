/* A window moves forwards over a shard's unpacked bytes, and skips what it can. */
#pragma once
#include "io/storage/input.h"

/* Enough to recognise any format by. */
enum { SNIFF_BYTES = 512 };

struct window {
    uint64_t size; /* UNKNOWN_SIZE until the end has been met */
    uint64_t keep; /* bytes from here on may be asked for again */
    bool compressed;

    struct input *input; /* null on memory */
    uint8_t *bytes;
    uint64_t start, end;
    size_t capacity, read_bytes;
};

static inline struct window window_on_memory(const uint8_t *bytes, size_t length)
{
    return (struct window){ .size = length, .bytes = (uint8_t *)bytes, .end = length };
}

/* Call window_close afterwards, whatever the result. */
int window_open(struct window *window, const struct input_context *context, uint32_t file,
                struct error *err);
/* Starts over on the unpacked bytes. Only the first bytes may have been fetched. */
int window_unpack(struct window *window, struct error *err);
void window_close(struct window *window);
/* Points at bytes that stay until the next call. Returns how many: fewer only at the end. */
ssize_t window_fetch(struct window *window, uint64_t offset, size_t length, const uint8_t **bytes,
                     struct error *err);
/* Copies bytes that will not be asked for again. */
int window_copy(struct window *window, uint64_t offset, size_t length, uint8_t *out,
                struct error *err);

static inline int window_cut_short(const struct window *window, const char *where, const char *name,
                                   struct error *err)
{
    return fail(err, EBADMSG,
                "the shard is cut short: it ends at byte %ju, %s%s; copy or pack it again",
                (uintmax_t)window->size, where, name);
}
