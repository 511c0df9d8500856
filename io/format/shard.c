#include "io/format/shard.h"

#include "io/format/tar.h"
#include "io/format/tfrecord.h"

int shard_open(struct window *window, const struct input_context *context, uint32_t file,
               struct error *err)
{
    const uint8_t *start;
    TRY(window_open(window, context, file, err));
    ssize_t got = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)got);
    /* A plain shard may begin with a compression's mark by chance. */
    bool plain = (got >= TAR_BLOCK && tar_is_header(start)) ||
                 (got >= TFRECORD_HEADER_BYTES && tfrecord_is_header(start)) ||
                 !compression_of(start, (size_t)got);
    return plain ? 0 : window_unpack(window, err);
}

int shard_refuse_start(size_t length, const char *kind, struct error *err)
{
    if (!length)
        return fail(err, EBADMSG, "the file is empty; copy or pack the shard again");
    return fail(err, EBADMSG,
                "not a %s, or its first header is damaged or cut short; copy it again, or leave it "
                "out of \"source\"",
                kind);
}

int shard_add_entry(struct shard_index *index, struct index_entry entry, struct error *err)
{
    if (!ARRAY_RESERVE(index->entries, index->capacity, index->count + 1))
        return fail_memory(err);
    index->entries[index->count++] = entry;
    return 0;
}

int shard_append(struct window *window, uint64_t offset, size_t length, struct record **out,
                 struct error *err)
{
    if (!out)
        return 0;
    if (!record_extend(out, length))
        return fail_memory(err);
    return window_copy(window, offset, length, (*out)->bytes + (*out)->length - length, err);
}
