#include "io/shards.h"

#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "io/tar.h"

enum { INDEX_THREADS = 8, CHECKED_MEMBERS = 64 };
#define PROGRESS_INTERVAL (5 * SECOND)
/* Between small members it pays to read everything; between large ones, just the headers. */
#define DENSE_WINDOW_BYTES (128 * KIB)
#define SPARSE_WINDOW_BYTES (4 * KIB)
#define DENSE_GAP_BYTES (8 * KIB)

struct shard_index {
    struct extent *extents;
    size_t count, capacity;
};

struct indexing {
    struct source *source;
    struct shard_index *shards;
    pthread_mutex_t lock;
    size_t next_shard, failed_shard;
    int64_t reported_at;
    struct error *err; /* that of the first shard, in order, that failed */
};

/* One thread's state while it walks a shard. */
struct scan {
    struct tar_cursor cursor;
    int fd;
    uint64_t window_offset, window_end;
    unsigned dense_reads;
    struct member_census census;
    struct tar_member member;
    char key[TAR_NAME_BYTES];
    uint64_t extensions[CHECKED_MEMBERS]; /* hashes of those that the present sample has */
    unsigned members;
    uint8_t window[TAR_MAX_FETCH];
};

uint32_t shards_sign(uint32_t signature, const char *key, const char *extension, uint64_t size)
{
    return (uint32_t)random_key_text(random_key_text(random_key(signature, size), key), extension);
}

static const uint8_t *fetch(struct tar_cursor *cursor, uint64_t offset, size_t length,
                            struct error *err)
{
    struct scan *scan = CONTAINER_OF(cursor, struct scan, cursor);
    if (offset >= scan->window_offset && offset + length <= scan->window_end)
        return scan->window + (offset - scan->window_offset);

    scan->dense_reads = offset < scan->window_end + DENSE_GAP_BYTES ? scan->dense_reads + 1 : 0;
    size_t wanted = MAX(length, scan->dense_reads > 2 ? DENSE_WINDOW_BYTES : SPARSE_WINDOW_BYTES);
    size_t filled = 0;
    while (filled < length) {
        ssize_t got =
            pread(scan->fd, scan->window + filled, wanted - filled, (off_t)(offset + filled));
        if (got > 0) {
            filled += (size_t)got;
        } else if (got == 0 || errno != EINTR) {
            error_set(err, got ? errno : ENODATA, "cannot read at byte %" PRIu64 ": %m", offset);
            return NULL;
        }
    }
    scan->window_offset = offset;
    scan->window_end = offset + filled;
    return scan->window;
}

static void count_bytes(struct member_census *census, const char *extension, uint64_t total,
                        uint64_t largest)
{
    unsigned at = 0;
    while (at < census->count && strcmp(census->counts[at].extension, extension) != 0)
        at++;
    if (at == census->count && at < MAX_EXTENSIONS && *extension &&
        strlen(extension) < EXTENSION_BYTES)
        snprintf(census->counts[census->count++].extension, EXTENSION_BYTES, "%s", extension);
    struct extension_count *count = at < census->count ? &census->counts[at] : &census->others;
    count->total_bytes += total;
    count->largest_bytes = MAX(count->largest_bytes, largest);
}

static void merge_census(struct member_census *into, const struct member_census *from)
{
    for (unsigned i = 0; i <= from->count; i++) {
        const struct extension_count *count = i < from->count ? &from->counts[i] : &from->others;
        count_bytes(into, count->extension, count->total_bytes, count->largest_bytes);
    }
    into->longest_key = MAX(into->longest_key, from->longest_key);
}

static bool repeats_extension(struct scan *scan, const char *extension)
{
    uint64_t hash = random_key_text(0, extension);
    for (unsigned i = 0; i < scan->members; i++)
        if (scan->extensions[i] == hash)
            return true;
    if (scan->members < CHECKED_MEMBERS)
        scan->extensions[scan->members++] = hash;
    return false;
}

static int add_member(struct scan *scan, struct shard_index *index, uint32_t file,
                      const char *extension, struct error *err)
{
    const struct tar_member *member = &scan->member;
    if (!index->count || strcmp(scan->key, member->name) != 0) {
        if (!ARRAY_RESERVE(index->extents, index->capacity, index->count + 1))
            return fail_memory(err);
        index->extents[index->count++] = (struct extent){ .offset = member->start, .file = file };
        size_t length = strlen(member->name);
        memcpy(scan->key, member->name, length + 1);
        scan->census.longest_key = MAX(scan->census.longest_key, length);
        scan->members = 0;
    }
    if (repeats_extension(scan, extension))
        return fail(err, EBADMSG, "the sample %s has two .%s members; give each sample its own key",
                    scan->key, extension);
    struct extent *extent = &index->extents[index->count - 1];
    if (scan->cursor.offset - extent->offset > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG, "the sample %s is larger than the limit of %s; remove it",
                    scan->key, text_size(MAX_SAMPLE_BYTES).text);
    extent->length = (uint32_t)(scan->cursor.offset - extent->offset);
    extent->signature = shards_sign(extent->signature, scan->key, extension, member->size);
    count_bytes(&scan->census, extension, member->size, member->size);
    return 0;
}

static const char *compression_of(const uint8_t *start, size_t length)
{
    static const char *const magics[][2] = {
        { "gzip", "\x1f\x8b" }, { "zstd", "\x28\xb5\x2f\xfd" }, { "xz", "\xfd\x37zXZ" },
        { "bzip2", "BZh" },     { "zip", "PK\x03\x04" },
    };
    for (size_t i = 0; i < COUNT_OF(magics); i++)
        if (length >= strlen(magics[i][1]) && !memcmp(start, magics[i][1], strlen(magics[i][1])))
            return magics[i][0];
    return NULL;
}

static int check_start(struct scan *scan, struct error *err)
{
    size_t length = MIN(scan->cursor.size, TAR_BLOCK);
    if (!length)
        return fail(err, EBADMSG, "the file is empty; copy or pack the shard again");
    const uint8_t *start = fetch(&scan->cursor, 0, length, err);
    if (!start)
        return error_result(err);
    if (length == TAR_BLOCK && (tar_is_header(start) || !start[0]))
        return 0;
    const char *compression = compression_of(start, length);
    if (compression)
        return fail(err, EBADMSG, "compressed with %s, and echod reads only plain tar; unpack it",
                    compression);
    return fail(err, EBADMSG,
                "not a tar archive, or its first header is damaged or cut short; copy it again, or "
                "leave it out of \"source\"");
}

static int scan_members(struct scan *scan, struct shard_index *index, uint32_t file,
                        struct error *err)
{
    TRY(check_start(scan, err));
    int found;
    while ((found = tar_next(&scan->cursor, &scan->member, err)) > 0) {
        const char *extension = tar_split_name(scan->member.name);
        if (extension)
            TRY(add_member(scan, index, file, extension, err));
    }
    return found < 0 ? found : tar_check_end(&scan->cursor, err);
}

static int scan_shard(struct scan *scan, const struct indexing *indexing, size_t file,
                      struct error *err)
{
    const char *path = indexing->source->paths.items[file];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return source_fail_access(path, errno, err);
    scan->fd = fd;
    scan->cursor = (struct tar_cursor){ fetch, indexing->source->files[file].size, 0 };
    scan->window_offset = scan->window_end = scan->dense_reads = 0;
    if (scan_members(scan, &indexing->shards[file], (uint32_t)file, err) < 0)
        return fail(err, err->code, "%s: %s", path, err->message);
    return 0;
}

static void report_progress(struct indexing *indexing)
{
    const struct strings *paths = &indexing->source->paths;
    if (now_ns() - indexing->reported_at < PROGRESS_INTERVAL)
        return;
    indexing->reported_at = now_ns();
    log_info("indexing %s: shard %zu of %zu", paths->items[0], indexing->next_shard, paths->count);
}

static void *scan_shards(void *argument)
{
    struct indexing *indexing = argument;
    AUTO_FREE struct scan *scan = calloc(1, sizeof *scan);
    struct error err;
    pthread_mutex_lock(&indexing->lock);
    while (indexing->next_shard < indexing->failed_shard) {
        size_t file = indexing->next_shard++;
        report_progress(indexing);
        pthread_mutex_unlock(&indexing->lock);
        int result = scan ? scan_shard(scan, indexing, file, &err) : fail_memory(&err);
        pthread_mutex_lock(&indexing->lock);
        if (result < 0 && file < indexing->failed_shard) {
            indexing->failed_shard = file;
            *indexing->err = err;
        }
    }
    if (scan)
        merge_census(&indexing->source->census, &scan->census);
    pthread_mutex_unlock(&indexing->lock);
    return NULL;
}

static int join_shards(struct source *source, const struct shard_index *shards, struct error *err)
{
    size_t samples = 0;
    for (size_t file = 0; file < source->paths.count; file++)
        samples += shards[file].count;
    if (!samples)
        return fail(err, ENOENT,
                    "%s: the source is empty: no member is named like KEY.EXTENSION; pack it again",
                    source->paths.items[0]);
    source->extents = calloc(samples, sizeof *source->extents);
    if (!source->extents)
        return fail_memory(err);
    for (size_t file = 0; file < source->paths.count; file++) {
        if (!shards[file].count)
            log_warning("%s: the shard holds no sample", source->paths.items[file]);
        for (size_t i = 0; i < shards[file].count; i++) {
            source->extents[source->samples++] = shards[file].extents[i];
            source->total_bytes += shards[file].extents[i].length;
        }
    }
    return 0;
}

int shards_index(struct source *source, struct error *err)
{
    size_t count = source->paths.count, started = 0;
    AUTO_FREE struct shard_index *shards = calloc(count, sizeof *shards);
    if (!shards)
        return fail_memory(err);
    struct indexing indexing = { .source = source,
                                 .shards = shards,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .failed_shard = count,
                                 .reported_at = now_ns(),
                                 .err = err };
    /* This thread scans too, so a helper that can't start only costs time. */
    pthread_t helpers[INDEX_THREADS - 1];
    while (started < MIN(count - 1, COUNT_OF(helpers)) &&
           pthread_create(&helpers[started], NULL, scan_shards, &indexing) == 0)
        started++;
    scan_shards(&indexing);
    while (started)
        pthread_join(helpers[--started], NULL);

    int result =
        indexing.failed_shard < count ? error_result(err) : join_shards(source, shards, err);
    for (size_t file = 0; file < count; file++)
        free(shards[file].extents);
    return result;
}
