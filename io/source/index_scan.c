/* Indexes one shard. */
#include "base/bytes.h"
#include "base/text.h"
#include "io/format/shard.h"
#include "io/format/tfrecord.h"
#include "io/format/webdataset.h"
#include "io/source/index.h"

/* Runs of members that lie apart from their sample's first run, in the order of the file. */
struct strays {
    struct stray {
        uint64_t sample, start, end;
    } * all;
    size_t count, capacity;
};

static int add_entry(struct shard_index *index, struct index_entry entry, struct error *err)
{
    if (!ARRAY_RESERVE(index->entries, index->capacity, index->count + 1))
        return fail_memory(err);
    index->entries[index->count++] = entry;
    return 0;
}

static int scan_tfrecords(struct window *window, struct shard_index *index, struct error *err)
{
    int found;
    uint32_t length;
    for (uint64_t offset = 0; (found = tfrecord_at(window, offset, &length, err)) > 0;
         offset += length) {
        uint8_t checksum[TFRECORD_TRAILER_BYTES];
        TRY(window_copy(window, offset + length - sizeof checksum, sizeof checksum, checksum, err));
        TRY(add_entry(index, (struct index_entry){ offset, length, load_u32(checksum) }, err));
    }
    return found;
}

static int add_member(const struct member_walk *walk, struct shard_index *index,
                      struct strays *strays, struct error *err)
{
    const struct tar_member *member = &walk->member;
    if (walk->sample == index->count)
        TRY(add_entry(index, (struct index_entry){ .offset = member->start }, err));
    struct index_entry *entry = &index->entries[walk->sample];
    if (member->end - (walk->apart ? member->start : entry->offset) > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG, "the sample %s is larger than the limit of %s; remove it",
                    member->name, text_size(MAX_SAMPLE_BYTES).text);
    entry->signature = member_sign(entry->signature, member->name, walk->extension, member->size);
    if (!walk->apart) {
        entry->length = (uint32_t)(member->end - entry->offset);
        return 0;
    }
    if (!ARRAY_RESERVE(strays->all, strays->capacity, strays->count + 1))
        return fail_memory(err);
    strays->all[strays->count++] = (struct stray){ walk->sample, member->start, member->end };
    return 0;
}

static int scan_members(struct member_walk *walk, struct window *window, struct shard_index *index,
                        struct strays *strays, struct error *err)
{
    int found;
    while ((found = member_walk_next(walk, window, err)) > 0)
        TRY(add_member(walk, index, strays, err));
    return found;
}

static int compare_strays(const void *left, const void *right)
{
    const struct stray *a = left, *b = right;
    if (a->sample != b->sample)
        return a->sample < b->sample ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static void add_piece(struct shard_index *index, uint64_t start, uint64_t length)
{
    index->pieces[index->piece_count++] =
        (struct index_piece){ start / TAR_BLOCK & 0xffffffffff, length / TAR_BLOCK & 0xffffff };
}

static int regroup(struct shard_index *index, struct strays *strays, struct error *err)
{
    qsort(strays->all, strays->count, sizeof *strays->all, compare_strays);
    index->pieces = calloc(2 * strays->count, sizeof *index->pieces);
    if (!index->pieces)
        return fail_memory(err);
    for (const struct stray *stray = strays->all; stray < strays->all + strays->count; stray++) {
        struct index_entry *entry = &index->entries[stray->sample];
        if (!(entry->offset & SCATTERED)) {
            add_piece(index, entry->offset, entry->length);
            entry->offset = SCATTERED | (index->piece_count - 1);
        }
        if (entry->length + (stray->end - stray->start) > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "a sample is larger than the limit of %s; remove it",
                        text_size(MAX_SAMPLE_BYTES).text);
        add_piece(index, stray->start, stray->end - stray->start);
        entry->length += (uint32_t)(stray->end - stray->start);
    }
    return 0;
}

int shard_scan(struct window *window, enum source_format format, struct shard_index *index,
               struct error *err)
{
    TRY(shard_check_start(window, format, err));
    if (format == FORMAT_TFRECORD)
        return scan_tfrecords(window, index, err);
    struct member_walk walk = { 0 };
    struct strays strays = { 0 };
    int result = scan_members(&walk, window, index, &strays, err);
    if (result == 0 && strays.count)
        result = regroup(index, &strays, err);
    memcpy(index->hidden, walk.hidden, sizeof index->hidden);
    member_walk_free(&walk);
    free(strays.all);
    return result;
}
