#include "io/storage/window.h"

#include <string.h>

/* Reads grow while they follow each other, and are small again after a jump: between large
 * members, an index needs just the headers. */
#define SMALL_READ_BYTES (2 * KIB)
#define LARGE_READ_BYTES (512 * KIB)
#define JUMP_BYTES (8 * KIB)

int window_open(struct window *window, const struct input_context *context, uint32_t file,
                struct error *err)
{
    *window = (struct window){ .read_bytes = SMALL_READ_BYTES };
    TRY(input_open(context, file, &window->input, err));
    window->size = window->input->size;
    return 0;
}

int window_unpack(struct window *window, struct error *err)
{
    TRY(inflate_open(&window->input, window->bytes, window->end, err));
    window->compressed = true;
    window->size = UNKNOWN_SIZE;
    window->end = 0;
    return 0;
}

void window_close(struct window *window)
{
    if (window->input)
        window->input->close(window->input);
    free(window->bytes);
}

static int read_more(struct window *window, uint64_t from, uint64_t until, struct error *err)
{
    if (from >= window->end && window->input->size != UNKNOWN_SIZE) {
        if (from - window->end > JUMP_BYTES)
            window->read_bytes = SMALL_READ_BYTES;
        window->input->offset = window->start = window->end = from;
    }
    from = CLAMP(from, window->start, window->end);
    size_t kept = window->end - from,
           wanted = MAX(window->read_bytes, MIN(until - window->end, LARGE_READ_BYTES));
    if (kept && from > window->start)
        memmove(window->bytes, window->bytes + (from - window->start), kept);
    window->start = from;
    if (!ARRAY_RESERVE(window->bytes, window->capacity, kept + wanted))
        return fail_memory(err);
    ssize_t got = input_read(window->input, window->bytes + kept, wanted, err);
    TRY((int)got);
    window->end += (uint64_t)got;
    window->read_bytes = MIN(window->read_bytes + window->read_bytes / 2, LARGE_READ_BYTES);
    if (!got)
        window->size = window->end;
    return 0;
}

ssize_t window_fetch(struct window *window, uint64_t offset, size_t length, const uint8_t **bytes,
                     struct error *err)
{
    while (offset < window->size && window->end < MIN(offset + length, window->size))
        TRY(read_more(window, MIN(window->keep, offset), offset + length, err));
    bool any = offset < window->end;
    *bytes = any ? window->bytes + (offset - window->start) : (const uint8_t *)"";
    return any ? (ssize_t)MIN(length, window->end - offset) : 0;
}

int window_copy(struct window *window, uint64_t offset, size_t length, uint8_t *out,
                struct error *err)
{
    for (size_t done = 0, count; done < length; done += count) {
        const uint8_t *bytes;
        ssize_t got = window_fetch(window, window->keep = offset + done, 1, &bytes, err);
        if (got <= 0)
            return got ? (int)got : window_cut_short(window, "inside a sample", "", err);
        count = MIN(length - done, window->end - window->keep);
        memcpy(out + done, bytes, count);
    }
    return 0;
}
