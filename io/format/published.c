/* The file is a header, a row for each shard, and each shard's entries and pieces. */
#include "io/format/published.h"

#include <string.h>
#include <sys/stat.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/map.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/shard.h"
#include "io/storage/storage.h"

#define MAGIC "ECHODPUB"
#define HEAD_BYTES (4 * KIB)
enum { PUBLISHED_VERSION = 1, MAX_SHARDS = 1 << 24, WRITE_THREADS = 8, MIN_SAMPLE_BYTES = 16 };

struct header {
    char magic[8];
    uint32_t version, format, shards;
    uint32_t checksum; /* of the rows */
};

struct row {
    uint64_t name; /* a hash of its last part */
    uint64_t size, samples, pieces;
    uint64_t offset;         /* of its entries, or 0 for a compressed shard */
    uint32_t head, checksum; /* of how the shard begins, and of its entries and pieces */
};
_Static_assert(sizeof(struct header) == 24 && sizeof(struct row) == 48,
               "the layout is that of saved files");

struct published {
    const struct source *source;
    char *location;
    struct row rows[]; /* one for each of the source's files */
};

/* A URL's query is no part of a name. */
static uint64_t name_of(const struct source *source, uint32_t file)
{
    AUTO_FREE char *name = fileset_name(&source->set, file);
    return name ? random_key_text(0, name) : 0;
}

static int refuse(const struct published *published, const char *what, struct error *err)
{
    return fail(err, EBADMSG,
                "%.400s: the " PUBLISHED_NAME
                " beside it %s; run `echoctl index` again, or remove it",
                published->source->set.paths.items[0], what);
}

static int refuse_stale(const struct published *published, uint32_t file, struct error *err)
{
    return fail(err, ESTALE,
                "%.400s: it has changed since the " PUBLISHED_NAME
                " beside it was made; run `echoctl index` again, or remove that file",
                published->source->set.paths.items[file]);
}

static int read_part(const struct published *published, uint64_t offset, size_t length, void *out,
                     struct error *err)
{
    int result = storage_read_side_at(&published->source->set, published->location, offset, length,
                                      out, err);
    return result == -ENODATA ? refuse(published, "is cut short", err) : result;
}

/* Returns whether each of the source's files has a row. */
static int match_rows(struct published *published, struct row *rows, size_t count,
                      struct error *err)
{
    const struct source *source = published->source;
    struct map by_name = { 0 };
    int result = 1;
    for (size_t i = 0; result > 0 && i < count; i++)
        if (!map_get(&by_name, rows[i].name) && !map_put(&by_name, rows[i].name, &rows[i]))
            result = fail_memory(err);
    for (uint32_t file = 0; result > 0 && file < source->set.paths.count; file++) {
        const struct row *row = map_get(&by_name, name_of(source, file));
        uint64_t size = source->set.files[file].size;
        if (!row)
            result = 0;
        else if (size && size != row->size)
            result = refuse_stale(published, file, err);
        else if (row->samples > UINT32_MAX ||
                 (row->offset && MAX(row->samples, row->pieces) > row->size / MIN_SAMPLE_BYTES))
            result = refuse(published, "is damaged", err);
        else
            published->rows[file] = *row;
    }
    map_free(&by_name);
    return result;
}

static int read_rows(struct published *published, struct error *err)
{
    struct header header;
    int found = storage_find_file(&published->source->set, published->location, err);
    if (found <= 0)
        return found;
    /* Some servers answer any name with a page of their own, or with nothing. */
    int result = storage_read_side_at(&published->source->set, published->location, 0,
                                      sizeof header, &header, err);
    if (result == -ETIMEDOUT || result == -ECANCELED || result == -ENOMEM)
        return result;
    if (result < 0 || memcmp(header.magic, MAGIC, sizeof header.magic) != 0)
        return 0;
    if (header.shards > MAX_SHARDS)
        return refuse(published, "is damaged", err);
    if (header.version != PUBLISHED_VERSION)
        return refuse(published, "is from a newer echod", err);
    if (header.format != published->source->row->id)
        return 0;
    AUTO_FREE struct row *rows = calloc(header.shards + 1, sizeof *rows);
    if (!rows)
        return fail_memory(err);
    TRY(read_part(published, sizeof header, header.shards * sizeof *rows, rows, err));
    if (crc32c(0, rows, header.shards * sizeof *rows) != header.checksum)
        return refuse(published, "is damaged", err);
    return match_rows(published, rows, header.shards, err);
}

int published_open(const struct source *source, struct published **out, struct error *err)
{
    *out = NULL;
    if (!source->row->scan || !source->set.has_urls || !fileset_has_one_folder(&source->set))
        return 0;
    struct published *published =
        malloc(sizeof *published + source->set.paths.count * sizeof published->rows[0]);
    if (!published)
        return fail_memory(err);
    published->source = source;
    published->location = fileset_beside(&source->set, PUBLISHED_NAME);
    int found = published->location ? read_rows(published, err) : fail_memory(err);
    if (found <= 0)
        published_close(&published);
    *out = published;
    return MIN(found, 0);
}

void published_close(struct published **published)
{
    if (*published)
        free((*published)->location);
    free(*published);
    *published = NULL;
}

uint64_t published_count(const struct published *published, uint32_t file)
{
    return published->rows[file].samples;
}

bool published_has_places(const struct published *published)
{
    for (size_t file = 0; file < published->source->set.paths.count; file++)
        if (!published->rows[file].offset)
            return false;
    return true;
}

static int identify(const struct input_context *context, uint32_t file, struct row *row,
                    struct error *err)
{
    uint8_t head[HEAD_BYTES];
    TRY(storage_size(context, file, &row->size, err));
    TRY(storage_read(context, file, 0, MIN(row->size, sizeof head), head, err));
    row->head = crc32c(0, head, MIN(row->size, sizeof head));
    return 0;
}

static uint32_t checksum_of(const struct shard_index *index)
{
    return crc32c(crc32c(0, index->entries, index->count * sizeof *index->entries), index->pieces,
                  index->piece_count * sizeof *index->pieces);
}

/* Anyone who can write to the bucket may have made it. */
static bool lies_within(const struct shard_index *index, struct index_entry entry, uint64_t size)
{
    if (entry.length < MIN_SAMPLE_BYTES || entry.length > MIN(size, MAX_SAMPLE_BYTES))
        return false;
    if (!(entry.offset & SCATTERED))
        return entry.offset <= size - entry.length;
    uint64_t covered = 0;
    for (uint64_t i = entry.offset & ~SCATTERED; covered < entry.length && i < index->piece_count;
         i++)
        covered += (uint64_t)index->pieces[i].blocks * PIECE_BLOCK;
    return covered == entry.length;
}

int published_read(const struct published *published, uint32_t file, const atomic_bool *stop,
                   struct shard_index *index, struct error *err)
{
    const struct row *row = &published->rows[file];
    struct row present;
    TRY(identify(&(struct input_context){ .set = &published->source->set, .stop = stop }, file,
                 &present, err));
    if (present.size != row->size || present.head != row->head)
        return refuse_stale(published, file, err);
    index->entries = calloc(row->samples + 1, sizeof *index->entries);
    index->pieces = calloc(row->pieces + 1, sizeof *index->pieces);
    if (!index->entries || !index->pieces)
        return fail_memory(err);
    index->count = index->capacity = row->samples;
    index->piece_count = row->pieces;
    size_t entry_bytes = index->count * sizeof *index->entries;
    TRY(read_part(published, row->offset, entry_bytes, index->entries, err));
    TRY(read_part(published, row->offset + entry_bytes, index->piece_count * sizeof *index->pieces,
                  index->pieces, err));
    bool whole = checksum_of(index) == row->checksum;
    for (size_t i = 0; whole && i < index->count; i++)
        whole = lies_within(index, index->entries[i], row->size);
    return whole ? 0 : refuse(published, "is damaged", err);
}

struct writing {
    const struct source *source;
    struct progress *progress;
    struct row *rows;
    struct shard_index *shards;
    record_counter *count;
};

static int describe_shard(void *argument, size_t item, struct error *err)
{
    const struct writing *writing = argument;
    const struct source *source = writing->source;
    uint32_t file = (uint32_t)item;
    struct input_context context = { .set = &source->set };
    struct shard_index *index = &writing->shards[file];
    struct row *row = &writing->rows[file];
    struct window window;
    row->name = name_of(source, file);
    TRY(identify(&context, file, row, err));
    int result = shard_open(&window, &context, file, err);
    row->offset = !window.compressed;
    if (result == 0 && row->offset)
        result = source->row->scan(&window, index, err);
    window_close(&window);
    if (result < 0)
        return fileset_blame(&source->set, file, err);
    row->samples = index->count;
    row->pieces = index->piece_count;
    row->checksum = checksum_of(index);
    writing->progress->done_bytes += row->size;
    return row->offset ? 0 : writing->count(source, &context, file, &row->samples, err);
}

static int save(const struct writing *writing, const char *path, struct error *err)
{
    size_t count = writing->source->set.paths.count;
    struct header header = { .version = PUBLISHED_VERSION,
                             .format = writing->source->row->id,
                             .shards = (uint32_t)count };
    AUTO_FREE struct iovec *parts = calloc(2 + 2 * count, sizeof *parts);
    if (!parts)
        return fail_memory(err);
    parts[0] = (struct iovec){ &header, sizeof header };
    parts[1] = (struct iovec){ writing->rows, count * sizeof *writing->rows };
    uint64_t offset = parts[0].iov_len + parts[1].iov_len;
    for (size_t i = 0; i < count; i++) {
        const struct shard_index *index = &writing->shards[i];
        struct iovec *own = &parts[2 + 2 * i];
        own[0] = (struct iovec){ index->entries, index->count * sizeof *index->entries };
        own[1] = (struct iovec){ index->pieces, index->piece_count * sizeof *index->pieces };
        writing->rows[i].offset *= offset;
        offset += own[0].iov_len + own[1].iov_len;
    }
    memcpy(header.magic, MAGIC, sizeof header.magic);
    header.checksum = crc32c(0, parts[1].iov_base, parts[1].iov_len);
    TRY(file_replace(path, parts, 2 + 2 * count, err));
    mode_t mask = umask(0);
    umask(mask);
    return chmod(path, 0666 & ~mask) < 0 ? fail(err, errno, "%s: %m", path) : 0;
}

int published_write(struct source *source, const char *path, record_counter *counter,
                    struct progress *progress, uint64_t *samples, struct error *err)
{
    size_t count = source->set.paths.count;
    TRY(storage_measure(&source->set, err));
    AUTO_FREE struct row *rows = calloc(count, sizeof *rows);
    AUTO_FREE struct shard_index *shards = calloc(count, sizeof *shards);
    if (!rows || !shards)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++)
        progress->total_bytes += source->set.files[i].size;
    struct writing writing = { source, progress, rows, shards, counter };
    int result = parallel_each(count, WRITE_THREADS, describe_shard, &writing, err);
    if (result == 0)
        result = save(&writing, path, err);
    *samples = 0;
    for (size_t i = 0; i < count; i++) {
        *samples += rows[i].samples;
        free(shards[i].entries);
        free(shards[i].pieces);
        notices_free(&shards[i].notices);
    }
    return result;
}
