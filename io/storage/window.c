#include "io/storage/window.h"

#include <string.h>

#include "base/text.h"
#include "io/format/tar.h"
#include "io/format/tfrecord.h"

/* Reads grow while they follow each other, and are small again after a jump: between large
 * members, an index needs just the headers. */
#define SMALL_READ_BYTES (2 * KIB)
#define LARGE_READ_BYTES (512 * KIB)
#define JUMP_BYTES (8 * KIB)

enum source_format shard_format(const uint8_t *start, size_t length)
{
    if (length >= TAR_BLOCK && tar_is_header(start))
        return FORMAT_WEBDATASET;
    return length >= TFRECORD_HEADER_BYTES && tfrecord_is_header(start) ? FORMAT_TFRECORD
                                                                        : FORMAT_AUTO;
}

int window_open(struct window *window, const struct input_context *context, uint32_t file,
                struct error *err)
{
    const uint8_t *start;
    *window = (struct window){ .read_bytes = SMALL_READ_BYTES };
    TRY(input_open(context, file, &window->input, err));
    window->size = window->input->size;
    ssize_t got = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)got);
    if (shard_format(start, (size_t)got) != FORMAT_AUTO || !compression_of(start, (size_t)got))
        return 0;
    TRY(inflate_open(&window->input, start, window->end, err));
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

int shard_check_start(struct window *window, enum source_format format, struct error *err)
{
    const uint8_t *start;
    ssize_t got = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)got);
    bool tar = format == FORMAT_WEBDATASET, empty = tar ? got == TAR_BLOCK && !start[0] : !got;
    if (empty || shard_format(start, (size_t)got) == format)
        return 0;
    if (!got)
        return fail(err, EBADMSG, "the file is empty; copy or pack the shard again");
    return fail(err, EBADMSG,
                "not a %s, or its first header is damaged or cut short; copy it again, or leave it "
                "out of \"source\"",
                tar ? "tar archive" : "TFRecord file");
}

int shard_blame(const struct source *source, uint32_t file, struct error *err)
{
    const char *path = source->paths.items[file];
    return text_begins(err->message, path) ? error_result(err)
                                           : fail(err, err->code, "%.500s: %s", path, err->message);
}
