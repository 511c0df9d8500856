#include "io/source/index.h"

#include "base/log.h"
#include "base/parallel.h"
#include "base/random.h"
#include "io/format/published.h"
#include "io/format/shard.h"
#include "io/source/splitter.h"

enum { INDEX_THREADS = 8 };
#define PROGRESS_INTERVAL (5 * SECOND)

struct indexing {
    struct source *source;
    struct shard_index *shards;
    struct progress *progress;
    _Atomic int64_t reported_at;
    const struct published *published; /* or null, where the shards have to be read */
};

static int count_shard(const struct source *source, const struct input_context *context,
                       uint32_t file, struct shard_index *index, struct error *err)
{
    struct splitter splitter;
    int result = splitter_open(&splitter, source, context, file, err);
    while (result >= 0 && (result = splitter_next(&splitter, NULL, err)) > 0)
        index->count++;
    notices_add_all(&index->notices, &splitter.notices, NULL);
    splitter_close(&splitter);
    return result;
}

static int index_shard(const struct source *source, uint32_t file, struct shard_index *index,
                       struct error *err)
{
    struct input_context context = { .set = &source->set, .impatient = true };
    if (source->in_shard_order)
        return count_shard(source, &context, file, index, err);
    struct window window;
    int result = shard_open(&window, &context, file, err);
    if (result == 0 && window.compressed)
        result = fail(err, EBADMSG,
                      "it is compressed, unlike the shards before it; set \"order\" to \"shards\"");
    if (result == 0)
        result = source->row->scan(&window, index, err);
    window_close(&window);
    return result < 0 ? fileset_blame(&source->set, file, err) : 0;
}

static void report_progress(struct indexing *indexing, size_t file)
{
    const struct strings *paths = &indexing->source->set.paths;
    if (indexing->progress)
        indexing->progress->done_bytes += indexing->source->set.files[file].size;
    int64_t last = indexing->reported_at, now = now_ns();
    if (now - last >= PROGRESS_INTERVAL &&
        atomic_compare_exchange_strong(&indexing->reported_at, &last, now))
        log_info("indexing %s: shard %zu of %zu", paths->items[0], file + 1, paths->count);
}

static int index_and_report(void *argument, size_t file, struct error *err)
{
    struct indexing *indexing = argument;
    struct shard_index *index = &indexing->shards[file];
    int result = indexing->published
                     ? published_read(indexing->published, (uint32_t)file, NULL, index, err)
                     : index_shard(indexing->source, (uint32_t)file, index, err);
    report_progress(indexing, file);
    return result;
}

/* Saved loader states hold the fingerprint, so how it is made can never change. */
static void append_shard(struct source *source, struct shard_index *shard, uint64_t first)
{
    for (size_t i = 0; i < shard->count; i++) {
        struct index_entry entry = shard->entries[i];
        entry.offset += entry.offset & SCATTERED ? source->piece_count : 0;
        source->entries[first + i] = entry;
        source->total_bytes += entry.length;
        source->largest_bytes = MAX(source->largest_bytes, entry.length);
        source->fingerprint = random_key(source->fingerprint, entry.signature);
    }
    for (size_t i = 0; i < shard->piece_count; i++)
        source->pieces[source->piece_count++] = shard->pieces[i];
    free(shard->entries);
    shard->entries = NULL;
}

static int join_shards(struct source *source, struct shard_index *shards, struct notices *notices,
                       struct error *err)
{
    size_t pieces = 0;
    for (size_t file = 0; file < source->set.paths.count; file++) {
        source->files[file].first_sample = source->samples;
        source->samples += shards[file].count;
        pieces += shards[file].piece_count;
        notices_add_all(notices, &shards[file].notices, source->set.paths.items[file]);
        notices_add(notices, "shards hold no sample", !shards[file].count, "%s",
                    source->set.paths.items[file]);
    }
    if (!source->samples)
        return fail(err, ENOENT, "%s: the source is empty: %s; pack it again",
                    source->set.paths.items[0],
                    !source->row->has_default_names
                        ? "it has no record"
                        : "no member is named like KEY.EXTENSION, outside hidden folders");
    if (source->in_shard_order)
        return 0;
    source->entries = source_new_entries(source->samples);
    source->pieces = calloc(pieces + 1, sizeof *source->pieces);
    if (!source->entries || !source->pieces)
        return fail_memory(err);
    for (size_t file = 0; file < source->set.paths.count; file++) {
        append_shard(source, &shards[file], source->files[file].first_sample);
    }
    return 0;
}

static int build(struct source *source, struct progress *progress, struct notices *notices,
                 struct error *err)
{
    size_t count = source->set.paths.count;
    AUTO_FREE struct shard_index *shards = calloc(count, sizeof *shards);
    if (!shards)
        return fail_memory(err);
    for (size_t file = 0; progress && file < count; file++)
        progress->total_bytes += source->set.files[file].size;
    AUTO_PUBLISHED struct published *published = NULL;
    if (!source->in_shard_order)
        TRY(published_open(source, &published, err));
    if (published && !published_has_places(published))
        published_close(&published);
    if (source->set.has_urls && !published)
        log_info("%s: fetching every shard to index it, as there is no " PUBLISHED_NAME
                 " from `echoctl index` beside them",
                 source->set.paths.items[0]);
    struct indexing indexing = { source, shards, progress, now_ns(), published };
    int result = parallel_each(count, published ? MAX_PARALLEL : INDEX_THREADS, index_and_report,
                               &indexing, err);
    if (result == 0)
        result = join_shards(source, shards, notices, err);
    for (size_t file = 0; file < count; file++) {
        free(shards[file].entries);
        free(shards[file].pieces);
        notices_free(&shards[file].notices);
    }
    return result;
}

int index_shards(struct source *source, const struct index_options *options, struct error *err)
{
    /* Without versions, nothing would show that a saved index has gone stale. */
    const char *state_dir = source->set.unversioned ? NULL : options->state_dir;
    if (state_dir && index_file_load(source, state_dir))
        return 0;
    struct notices notices = { 0 };
    int result = build(source, options->progress, &notices, err);
    if (result == 0 && state_dir && index_file_save(source, &notices, state_dir, err) < 0)
        log_warning("%s; the index will be built again next time", err->message);
    notices_add_all(&source->notices, &notices, NULL);
    notices_free(&notices);
    return result;
}
