/* A saved index is a header, each shard's first sample, the entries and the pieces. What
 * indexing passed over is in a JSON file beside it. */
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/tar.h"
#include "io/format/tfrecord.h"
#include "io/source/index.h"

enum { INDEX_VERSION = 1, NOTICES_VERSION = 1, PARTS = 4 };
#define UNUSED_SECONDS (90 * 24 * 3600)

struct header {
    char magic[8];
    uint32_t version, checksum; /* of all else, with this as 0 */
    uint32_t format, counts_only;
    uint64_t listing_hash, files, samples, pieces;
    uint64_t fingerprint, total_bytes, largest_bytes;
};
_Static_assert(sizeof(struct header) == 80 && sizeof(struct index_entry) == 16 &&
                   sizeof(struct index_piece) == 8,
               "the layout is that of saved files");

static char *path_of(const struct source *source, const char *state_dir)
{
    uint64_t hash = source->in_shard_order;
    for (size_t i = 0; i < source->set.paths.count; i++)
        hash = random_key_text(hash, source->set.paths.items[i]);
    return text_format("%s/indexes/%016" PRIx64 ".index", state_dir, hash);
}

static struct header header_of(const struct source *source)
{
    return (struct header){ { 'E', 'C', 'H', 'O', 'D', 'I', 'D', 'X' },
                            INDEX_VERSION,
                            0,
                            source->row->id,
                            source->in_shard_order,
                            source->set.listing_hash,
                            source->set.paths.count,
                            source->samples,
                            source->piece_count,
                            source->fingerprint,
                            source->total_bytes,
                            source->largest_bytes };
}

static void lay_out(struct iovec *parts, struct header *header, uint64_t *firsts,
                    const struct source *source)
{
    parts[0] = (struct iovec){ header, sizeof *header };
    parts[1] = (struct iovec){ firsts, header->files * sizeof *firsts };
    parts[2] =
        (struct iovec){ source->entries,
                        header->counts_only ? 0 : header->samples * sizeof *source->entries };
    parts[3] = (struct iovec){ source->pieces, header->pieces * sizeof *source->pieces };
}

static uint32_t checksum_of(const struct iovec *parts)
{
    uint32_t crc = 0;
    for (size_t i = 0; i < PARTS; i++)
        crc = crc32c(crc, parts[i].iov_base, parts[i].iov_len);
    return crc;
}

/* Loading touches an index, so these are the ones that nothing uses any more. */
static void remove_unused(const char *state_dir)
{
    AUTO_FREE char *path = text_format("%s/indexes", state_dir);
    DIR *folder = path ? opendir(path) : NULL;
    struct stat status;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (strstr(entry->d_name, ".index") &&
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 &&
            time(NULL) - status.st_mtime > UNUSED_SECONDS)
            unlinkat(dirfd(folder), entry->d_name, 0);
    if (folder)
        closedir(folder);
}

static char *notices_path(const char *index_path)
{
    return text_format("%s.notices", index_path);
}

static int save_notices(const struct source *source, const struct notices *notices,
                        const char *index_path, struct error *err)
{
    AUTO_FREE char *path = notices_path(index_path);
    json_auto_t *saved =
        json_pack("{si so}", "version", NOTICES_VERSION, "notices", notices_describe(notices));
    AUTO_FREE char *text = json_dumps(saved, JSON_COMPACT);
    if (!path || !text)
        return fail_memory(err);
    if (json_array_size(json_object_get(saved, "notices")) || source->piece_count)
        return file_replace(path, &(struct iovec){ text, strlen(text) }, 1, err);
    unlink(path);
    return 0;
}

/* Returns the list, or null. */
static json_t *load_notices(const char *index_path)
{
    AUTO_FREE char *path = notices_path(index_path);
    json_auto_t *saved =
        path && utimensat(AT_FDCWD, path, NULL, 0) == 0 ? json_load_file(path, 0, NULL) : NULL;
    bool known = json_integer_value(json_object_get(saved, "version")) == NOTICES_VERSION;
    return known ? json_incref(json_object_get(saved, "notices")) : NULL;
}

static void restore_notices(struct source *source, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *cause, *example;
        json_int_t count;
        if (json_unpack(json_array_get(list, i), "{ss sI ss}", "cause", &cause, "count", &count,
                        "example", &example) == 0)
            notices_add(&source->notices, cause, (uint64_t)count, "%s", example);
    }
}

int index_file_save(const struct source *source, const struct notices *notices,
                    const char *state_dir, struct error *err)
{
    AUTO_FREE char *path = path_of(source, state_dir);
    AUTO_FREE uint64_t *firsts = calloc(source->set.paths.count, sizeof *firsts);
    if (!path || !firsts)
        return fail_memory(err);
    for (size_t i = 0; i < source->set.paths.count; i++)
        firsts[i] = source->files[i].first_sample;
    struct header header = header_of(source);
    struct iovec parts[PARTS];
    lay_out(parts, &header, firsts, source);
    header.checksum = checksum_of(parts);
    remove_unused(state_dir);
    TRY(save_notices(source, notices, path, err));
    return file_replace(path, parts, PARTS, err);
}

static bool is_consistent(const struct source *source, const uint64_t *firsts)
{
    uint64_t largest_file = 0;
    for (size_t i = 0; i < source->set.paths.count; i++)
        largest_file = MAX(largest_file, source->set.files[i].size);
    if (source->largest_bytes > largest_file)
        return false;
    for (size_t i = 0; i < source->set.paths.count; i++)
        if (firsts[i] > source->samples || (i ? firsts[i] < firsts[i - 1] : firsts[i] > 0))
            return false;
    for (uint64_t i = 0; !source->in_shard_order && i < source->samples; i++) {
        struct index_entry entry = source->entries[i];
        uint64_t covered = entry.offset & SCATTERED ? 0 : entry.length;
        for (uint64_t piece = entry.offset & ~SCATTERED;
             covered < entry.length && piece < source->piece_count; piece++)
            covered += (uint64_t)source->pieces[piece].blocks * TAR_BLOCK;
        if (covered != entry.length ||
            entry.length < TFRECORD_HEADER_BYTES + TFRECORD_TRAILER_BYTES ||
            entry.length > source->largest_bytes)
            return false;
    }
    return true;
}

static bool read_parts(struct source *loaded, struct header *header, int fd)
{
    AUTO_FREE uint64_t *firsts = calloc(header->files, sizeof *firsts);
    loaded->entries = loaded->in_shard_order ? NULL : source_new_entries(header->samples);
    loaded->pieces = calloc(header->pieces + 1, sizeof *loaded->pieces);
    if (!firsts || (!loaded->entries && !loaded->in_shard_order) || !loaded->pieces)
        return false;
    struct iovec parts[PARTS];
    lay_out(parts, header, firsts, loaded);
    for (size_t i = 1, offset = sizeof *header; i < PARTS; offset += parts[i++].iov_len)
        if (file_read_at(fd, parts[i].iov_base, parts[i].iov_len, offset) < 0)
            return false;
    uint32_t stated = header->checksum;
    header->checksum = 0;
    if (checksum_of(parts) != stated || !is_consistent(loaded, firsts))
        return false;
    for (size_t i = 0; i < header->files; i++)
        loaded->files[i].first_sample = firsts[i];
    return true;
}

bool index_file_read(struct source *source, int fd)
{
    struct header header, wanted = header_of(source);
    struct stat status;
    if (fstat(fd, &status) < 0 || file_read_at(fd, &header, sizeof header, 0) < 0)
        return false;
    wanted.checksum = header.checksum;
    uint64_t most = (uint64_t)status.st_size / sizeof *source->pieces;
    if (memcmp(&header, &wanted, offsetof(struct header, samples)) != 0 || !header.samples ||
        header.pieces > most || (!header.counts_only && header.samples > most))
        return false;
    struct source loaded = *source;
    loaded.samples = header.samples;
    loaded.piece_count = header.pieces;
    loaded.fingerprint = header.fingerprint;
    loaded.total_bytes = header.total_bytes;
    loaded.largest_bytes = header.largest_bytes;
    if (read_parts(&loaded, &header, fd)) {
        *source = loaded;
        return true;
    }
    free(loaded.entries);
    free(loaded.pieces);
    return false;
}

bool index_file_load(struct source *source, const char *state_dir)
{
    AUTO_FREE char *path = path_of(source, state_dir);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return false;
    struct header header;
    json_auto_t *notices = load_notices(path);
    /* 0.1.0 saved no notices, and could join a stray member to a sample whose members lie apart. */
    bool loaded = file_read_at(fd, &header, sizeof header, 0) == 0 && (notices || !header.pieces) &&
                  index_file_read(source, fd);
    if (loaded)
        restore_notices(source, notices);
    log_info("%s: the saved index is %s", source->set.paths.items[0],
             loaded ? "fresh" : "stale or damaged, and is built again");
    futimens(fd, NULL);
    return loaded;
}
