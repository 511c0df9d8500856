/* After its header, an .idx file has each sequence's length, each sequence's offset in bytes, and
 * the number of each document's first sequence. The last two ascend. */
#include "io/format/documents/megatron.h"

#include "base/bytes.h"
#include "base/file.h"
#include "base/location.h"
#include "io/storage/storage.h"

enum { HEADER_BYTES = 34, SEQUENCES_AT = 18, ENTRIES_AT = 26, BLOCK = 512 };

static uint64_t offsets_at(const struct megatron_index *index)
{
    return HEADER_BYTES + 4 * index->sequences;
}

int megatron_open(struct megatron_index *index, const struct fileset *set, const char *location,
                  uint64_t *room, struct error *err)
{
    uint8_t header[HEADER_BYTES], last[8];
    TRY(storage_read_side_at(set, location, 0, sizeof header, header, err));
    index->sequences = load_u64(header + SEQUENCES_AT);
    index->entries = load_u64(header + ENTRIES_AT);
    if (!(index->location = strdup(location)))
        return fail_memory(err);
    uint64_t bytes = 8 * (index->sequences + index->entries);
    int result = index->entries < 2 || (index->entries | index->sequences) >> 40
                     ? -ENODATA
                     : storage_read_side_at(set, location, offsets_at(index) + bytes - sizeof last,
                                            sizeof last, last, err);
    if (result == -ENODATA || (result == 0 && load_u64(last) > index->sequences))
        return fail(err, EBADMSG,
                    "its .idx file has no whole list of documents; give \"documents\" the id of "
                    "the token that ends one");
    TRY(result);
    if (bytes > *room && !location_is_local(location))
        return fail(err, EINVAL,
                    "the .idx files are too large to hold, and too far away to search; give "
                    "\"documents\" the id of the token that ends one, or copy the data to a disk");
    if (bytes > *room)
        return 0;
    *room -= bytes;
    if (!(index->held = malloc(bytes)))
        return fail_memory(err);
    return storage_read_side_at(set, location, offsets_at(index), bytes, index->held, err);
}

void megatron_close(struct megatron_index *index)
{
    free(index->location);
    free(index->held);
}

/* One of the two ascending lists, seen through a block of it. */
struct list_view {
    const struct megatron_index *index;
    int fd;
    uint64_t skip, count, highest;
    uint64_t first, loaded;
    uint64_t block[BLOCK];
};

static int refuse_index(const struct megatron_index *index, struct error *err)
{
    return fail(err, EIO,
                "its .idx file is damaged, or has changed: its %ju sequences are not in "
                "order; write it again",
                (uintmax_t)index->sequences);
}

static int load(struct list_view *list, uint64_t first, struct error *err)
{
    uint64_t at = 8 * (list->skip + first);
    list->first = first;
    list->loaded = MIN(list->count - first, (uint64_t)BLOCK);
    if (list->index->held) {
        memcpy(list->block, list->index->held + at, 8 * list->loaded);
    } else {
        int code =
            -file_read_at(list->fd, list->block, 8 * list->loaded, offsets_at(list->index) + at);
        if (code)
            return fail(err, EIO, "cannot read its .idx file: %s", strerror(code));
    }
    bool ascends = list->block[list->loaded - 1] <= list->highest;
    for (size_t i = 1; i < list->loaded; i++)
        ascends &= list->block[i - 1] <= list->block[i];
    return ascends ? 0 : refuse_index(list->index, err);
}

/* Gives UINT64_MAX past the end. */
static int value_at(struct list_view *list, uint64_t place, uint64_t *value, struct error *err)
{
    *value = UINT64_MAX;
    if (place >= list->count)
        return 0;
    if (place < list->first || place - list->first >= list->loaded)
        TRY(load(list, place, err));
    *value = list->block[place - list->first];
    return 0;
}

/* Finds the first place whose value isn't below `wanted`. Values rise about evenly, so two or three
 * guesses by proportion mostly do. Halving takes over where they don't. */
static int find_place(struct list_view *list, uint64_t wanted, uint64_t *place, struct error *err)
{
    enum { GUESSES = 6 };
    uint64_t low = 0, high = list->count, low_value = 0, high_value = list->highest;
    for (unsigned step = 0; low < high; step++) {
        double share = step < GUESSES && wanted <= high_value && low_value < high_value
                           ? (double)(wanted - low_value) / (double)(high_value - low_value)
                           : 0.5;
        uint64_t guess = MIN((uint64_t)(share * (double)(high - low)), high - low - 1);
        TRY(load(list, low + guess - MIN(guess, (uint64_t)BLOCK / 2), err));
        size_t below = 0;
        while (below < list->loaded && list->block[below] < wanted)
            below++;
        if (below) {
            low = list->first + below;
            low_value = list->block[below - 1];
        }
        if (below < list->loaded) {
            high = MIN(high, list->first + below);
            high_value = list->block[below];
        }
    }
    *place = low;
    return 0;
}

int megatron_mark_starts(const struct megatron_index *index, const struct fileset *set,
                         struct token_run run, int64_t *marks, struct error *err)
{
    AUTO_CLOSE int fd = index->held ? -1 : fileset_open(set, index->location, err);
    if (!index->held && fd < 0)
        return fd;
    struct list_view offsets, documents;
    offsets.index = documents.index = index;
    offsets.fd = documents.fd = fd;
    offsets.skip = offsets.first = offsets.loaded = documents.first = documents.loaded = 0;
    offsets.count = documents.skip = documents.highest = index->sequences;
    offsets.highest = run.file_bytes;
    documents.count = index->entries;

    uint64_t sequence, document, offset;
    TRY(find_place(&offsets, run.offset, &sequence, err));
    TRY(find_place(&documents, sequence, &document, err));
    for (;; document++) {
        TRY(value_at(&documents, document, &sequence, err));
        TRY(value_at(&offsets, sequence, &offset, err));
        if (offset < run.offset)
            return refuse_index(index, err);
        if ((offset - run.offset) / run.token_bytes >= run.count)
            return 0;
        marks[(offset - run.offset) / run.token_bytes] = 0;
    }
}
