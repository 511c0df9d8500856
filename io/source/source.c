#include "io/source/source.h"

#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/location.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/coco.h"
#include "io/format/tar.h"
#include "io/format/tokens.h"
#include "io/source/index.h"
#include "io/storage/access.h"
#include "io/storage/identity.h"

/* Compressed shards are counted by unpacking them, which is cheap only up to here. */
#define MAX_COUNTED_BYTES (2048 * MIB)

#define HUGE_PAGE_BYTES (2 * MIB)

int source_fail_access(const char *path, int code, struct error *err)
{
    if (code == EACCES) {
        char text[1024], number[16];
        struct passwd entry, *user = NULL;
        getpwuid_r(geteuid(), &entry, text, sizeof text, &user);
        number[0] = '\0';
        text_append(number, sizeof number, "%u", geteuid());
        const char *name = user ? user->pw_name : number;
        return fail(err, code,
                    "%.600s: %m; the daemon reads as the user %s. Grant that with `setfacl -R -m "
                    "u:%s:rX FOLDER`, and `setfacl -m u:%s:x` on each folder above it",
                    path, name, name, name);
    }
    if (code == ENOENT || code == ENOTDIR)
        return fail(err, code, "%s: %m; check the path in \"source\"", path);
    return fail(err, code == EPERM ? EACCES : code, "%s: %s", path, strerror(code));
}

int source_add_file(struct source *source, const char *path, const struct stat *status,
                    int32_t label, struct error *err)
{
    if (!S_ISREG(status->st_mode))
        return fail(err, EINVAL,
                    "%s: not a regular file; name either files or folders in \"source\"", path);
    size_t index = source->paths.count;
    if (!ARRAY_RESERVE(source->files, source->file_capacity, index + 1) ||
        !strings_take(&source->paths, location_redact(path)))
        return fail_memory(err);
    source->files[index] =
        (struct source_file){ .size = (uint64_t)status->st_size, .label = label };
    uint64_t hash = random_key(random_key_text(source->listing_hash, path), status->st_ino);
    hash = random_key(hash, (uint64_t)(status->st_mtim.tv_sec * SECOND + status->st_mtim.tv_nsec));
    source->listing_hash = random_key(hash, (uint64_t)status->st_size);
    return 0;
}

int source_add_path(struct source *source, const char *path, int32_t label, struct error *err)
{
    struct stat status;
    TRY(access_check(source->allow, path, err));
    if (stat(path, &status) < 0)
        return source_fail_access(path, errno, err);
    return source_add_file(source, path, &status, label, err);
}

int source_open(const struct source *source, const char *path, struct error *err)
{
    /* Without O_NONBLOCK, a named pipe in a file's place would hang the opening. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return source_fail_access(path, errno, err);
    if (access_allows_fd(source->allow, fd))
        return fd;
    close(fd);
    return access_refuse(path, err);
}

/* Saved loader states hold fingerprints, so how they are made can never change. */
static int index_loose_files(struct source *source, struct error *err)
{
    for (size_t i = 0; i < source->paths.count; i++) {
        const struct source_file *file = &source->files[i];
        if (file->size > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "%s: larger than the %s that a sample may have; remove it",
                        source->paths.items[i], text_size(MAX_SAMPLE_BYTES).text);
        source->total_bytes += file->size;
        source->largest_bytes = MAX(source->largest_bytes, file->size);
        uint64_t hash =
            random_key_text(source->fingerprint, text_base_name(source->paths.items[i]));
        source->fingerprint = random_key(random_key(hash, file->size), (uint64_t)file->label);
    }
    source->samples = source->paths.count;
    return 0;
}

static int index_sequential(struct source *source, const struct stream_config *config,
                            const struct index_options *options, struct error *err)
{
    size_t count = source->paths.count;
    source->tally = calloc(1, sizeof *source->tally + count * sizeof source->tally->records[0]);
    if (!source->tally)
        return fail_memory(err);
    bool local = true;
    uint64_t names = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        char name[NAME_BYTES] = "";
        const char *base = text_base_name(source->paths.items[i]);
        text_append(name, sizeof name, "%.*s", (int)strcspn(base, "?'\" "), base);
        names = random_key_text(names, name);
        local &= location_is_local(source->locations.items[i]);
        bytes += source->files[i].size;
        source->tally->records[i] = -1;
    }
    bool cheap = local && bytes <= MAX_COUNTED_BYTES;
    if (options->always_count || (cheap && !config->epoch_steps))
        TRY(index_shards(source, options, err));
    for (size_t i = 0; source->samples && i < count; i++) {
        uint64_t end = i + 1 < count ? source->files[i + 1].first_sample : source->samples;
        source->tally->records[i] = (int64_t)(end - source->files[i].first_sample);
        source->tally->counted_files++;
    }
    source->fingerprint = names;
    source->total_bytes = MAX(source->total_bytes, bytes);
    return 0;
}

int source_index(struct source *source, const struct stream_config *config,
                 const struct index_options *options, struct error *err)
{
    if (source->sequential || source->format == FORMAT_TOKENS)
        identity_note(source);
    if (source->sequential)
        return index_sequential(source, config, options, err);
    if (source->format == FORMAT_TOKENS)
        return tokens_index(source, config, err);
    if (source->format == FORMAT_COCO)
        TRY(coco_index(source, err));
    return source_is_loose(source) ? index_loose_files(source, err)
                                   : index_shards(source, options, err);
}

void source_free(struct source *source)
{
    if (!source)
        return;
    strings_free(&source->paths);
    strings_free(&source->locations);
    strings_free(&source->classes);
    strings_free(&source->headers);
    strings_free(&source->allowed);
    coco_free(source->coco);
    free(source->files);
    free(source->entries);
    free(source->pieces);
    free(source->tally);
    free(source);
}

struct index_entry *source_new_entries(uint64_t samples)
{
    struct index_entry *entries = reallocarray(NULL, samples, sizeof *entries);
    /* Lookups are random, so small pages would cost a walk of the page tables for each. */
    size_t bytes = samples * sizeof *entries, skip = -(uintptr_t)entries % HUGE_PAGE_BYTES;
    if (entries && bytes >= skip + HUGE_PAGE_BYTES)
        madvise((uint8_t *)entries + skip, bytes - skip, MADV_HUGEPAGE);
    return entries;
}

uint32_t source_file_of(const struct source *source, uint64_t sample)
{
    if (source_is_loose(source))
        return (uint32_t)sample;
    /* Shards are mostly of one size, and a right guess saves the search's cache misses. */
    size_t low = sample / divide_up(source->samples, source->paths.count);
    if (low + 1 < source->paths.count && source->files[low].first_sample <= sample &&
        sample < source->files[low + 1].first_sample)
        return (uint32_t)low;
    low = 0;
    for (size_t count = source->paths.count; count > 1; count -= count / 2)
        low += source->files[low + count / 2].first_sample <= sample ? count / 2 : 0;
    return (uint32_t)low;
}

struct extent source_extent(const struct source *source, uint64_t pass, uint64_t sample)
{
    uint32_t file = source_file_of(source, sample);
    if (source_is_loose(source))
        return (struct extent){ .length = (uint32_t)source->files[file].size, .file = file };
    if (source->format == FORMAT_TOKENS)
        return tokens_extent(source, file, pass, sample);
    struct index_entry entry = source->entries[sample];
    if (!(entry.offset & SCATTERED))
        return (struct extent){ entry.offset, entry.length, file, NULL };
    const struct index_piece *pieces = &source->pieces[entry.offset & ~SCATTERED];
    return (struct extent){ (uint64_t)pieces->block * TAR_BLOCK, entry.length, file, pieces };
}

uint32_t extent_run(const struct extent *extent, uint32_t done, uint64_t *offset)
{
    const struct index_piece *piece = extent->pieces;
    if (!piece) {
        *offset = extent->offset + done;
        return extent->length - done;
    }
    for (; done >= (uint32_t)piece->blocks * TAR_BLOCK; piece++)
        done -= (uint32_t)piece->blocks * TAR_BLOCK;
    *offset = (uint64_t)piece->block * TAR_BLOCK + done;
    return (uint32_t)piece->blocks * TAR_BLOCK - done;
}

uint64_t source_known_samples(const struct source *source)
{
    uint64_t samples = source->samples;
    if (!samples && source->tally->counted_files == source->paths.count)
        for (size_t i = 0; i < source->paths.count; i++)
            samples += (uint64_t)source->tally->records[i];
    return samples;
}
