#include "io/source/source.h"

#include <string.h>
#include <sys/mman.h>

#include "base/location.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/coco.h"
#include "io/format/tar.h"
#include "io/format/tokens.h"
#include "io/source/index.h"
#include "io/storage/identity.h"

/* Compressed shards are counted by unpacking them, which is cheap only up to here. */
#define MAX_COUNTED_BYTES (2048 * MIB)

#define HUGE_PAGE_BYTES (2 * MIB)

_Static_assert((int)PIECE_BLOCK == TAR_BLOCK, "pieces are counted in tar blocks");

static int describe_last_file(struct source *source, int32_t label, struct error *err)
{
    size_t count = source->set.paths.count;
    if (!ARRAY_RESERVE(source->files, source->file_capacity, count))
        return fail_memory(err);
    source->files[count - 1] = (struct source_file){ .label = label };
    return 0;
}

int source_add_file(struct source *source, const char *path, const struct stat *status,
                    int32_t label, struct error *err)
{
    TRY(fileset_add(&source->set, path, status, err));
    return describe_last_file(source, label, err);
}

int source_add_path(struct source *source, const char *path, int32_t label, struct error *err)
{
    TRY(fileset_add_path(&source->set, path, err));
    return describe_last_file(source, label, err);
}

/* Saved loader states hold fingerprints, so how they are made can never change. */
static int index_loose_files(struct source *source, struct error *err)
{
    for (size_t i = 0; i < source->set.paths.count; i++) {
        const struct stored_file *file = &source->set.files[i];
        if (file->size > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "%s: larger than the %s that a sample may have; remove it",
                        source->set.paths.items[i], text_size(MAX_SAMPLE_BYTES).text);
        source->total_bytes += file->size;
        source->largest_bytes = MAX(source->largest_bytes, file->size);
        uint64_t hash =
            random_key_text(source->fingerprint, text_base_name(source->set.paths.items[i]));
        source->fingerprint =
            random_key(random_key(hash, file->size), (uint64_t)source->files[i].label);
    }
    source->samples = source->set.paths.count;
    return 0;
}

static int index_sequential(struct source *source, const struct stream_config *config,
                            const struct index_options *options, struct error *err)
{
    size_t count = source->set.paths.count;
    source->tally = calloc(1, sizeof *source->tally + count * sizeof source->tally->records[0]);
    if (!source->tally)
        return fail_memory(err);
    bool local = true;
    uint64_t names = 0, bytes = 0;
    for (size_t i = 0; i < count; i++) {
        char name[NAME_BYTES] = "";
        const char *base = text_base_name(source->set.paths.items[i]);
        text_append(name, sizeof name, "%.*s", (int)strcspn(base, "?'\" "), base);
        names = random_key_text(names, name);
        local &= location_is_local(source->set.locations.items[i]);
        bytes += source->set.files[i].size;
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
        identity_note(&source->set);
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
    fileset_free(&source->set);
    strings_free(&source->classes);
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
    size_t low = sample / divide_up(source->samples, source->set.paths.count);
    if (low + 1 < source->set.paths.count && source->files[low].first_sample <= sample &&
        sample < source->files[low + 1].first_sample)
        return (uint32_t)low;
    low = 0;
    for (size_t count = source->set.paths.count; count > 1; count -= count / 2)
        low += source->files[low + count / 2].first_sample <= sample ? count / 2 : 0;
    return (uint32_t)low;
}

struct extent source_extent(const struct source *source, uint64_t pass, uint64_t sample)
{
    uint32_t file = source_file_of(source, sample);
    if (source_is_loose(source))
        return (struct extent){ .length = (uint32_t)source->set.files[file].size, .file = file };
    if (source->format == FORMAT_TOKENS)
        return tokens_extent(source, file, pass, sample);
    struct index_entry entry = source->entries[sample];
    if (!(entry.offset & SCATTERED))
        return (struct extent){ entry.offset, entry.length, file, NULL };
    const struct index_piece *pieces = &source->pieces[entry.offset & ~SCATTERED];
    return (struct extent){ (uint64_t)pieces->block * TAR_BLOCK, entry.length, file, pieces };
}

uint64_t source_known_samples(const struct source *source)
{
    uint64_t samples = source->samples;
    if (!samples && source->tally->counted_files == source->set.paths.count)
        for (size_t i = 0; i < source->set.paths.count; i++)
            samples += (uint64_t)source->tally->records[i];
    return samples;
}
