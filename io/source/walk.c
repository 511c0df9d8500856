#include "io/source/walk.h"

#include "io/storage/storage.h"

enum { TOUR_START = 16 };

int walk_read(const struct source *source, uint64_t index, struct record **out, struct error *err)
{
    struct extent extent = source_extent(source, 0, index);
    *out = NULL;
    if (!record_extend(out, extent.length))
        return fail_memory(err);
    (*out)->file = extent.file;
    (*out)->number = raw_sample_at(source, index, NULL, 0).number;
    (*out)->id = index;
    int result =
        storage_read_extent(&(struct input_context){ .set = &source->set, .impatient = true },
                            &extent, source->files_per_sample, (*out)->bytes, err);
    if (result < 0)
        record_release(out);
    return result;
}

/* Steps of the golden ratio spread evenly, however soon they stop. */
static uint64_t place_on_tour(const struct walk *walk)
{
    uint64_t samples = walk->source->samples, fraction = walk->count * UINT64_C(0x9e3779b97f4a7c15);
    if (!walk->tour || walk->count < TOUR_START || samples <= 4 * (uint64_t)TOUR_START)
        return walk->count;
    return (uint64_t)(__extension__(unsigned __int128) fraction * samples >> 64);
}

static int next_in_sequence(struct walk *walk, struct record **out, struct error *err)
{
    for (; walk->shard < source_shard_count(walk->source); walk->shard++) {
        if (!walk->splitter) {
            walk->splitter = malloc(sizeof *walk->splitter);
            if (!walk->splitter)
                return fail_memory(err);
            TRY(splitter_open(
                walk->splitter, walk->source,
                &(struct input_context){ .set = &walk->source->set, .impatient = true },
                walk->shard, err));
        }
        int found = splitter_next(walk->splitter, out, err);
        if (found > 0)
            (*out)->id = walk->count++;
        if (found)
            return found;
        walk_end(walk);
    }
    return 0;
}

int walk_next(struct walk *walk, struct record **out, struct error *err)
{
    if (walk->tour && walk->count == walk->tour)
        return 0;
    if (walk->source->in_shard_order)
        return next_in_sequence(walk, out, err);
    if (walk->count == walk->source->samples)
        return 0;
    uint64_t index = place_on_tour(walk);
    walk->count++;
    TRY(walk_read(walk->source, index, out, err));
    return 1;
}

void walk_end(struct walk *walk)
{
    if (walk->splitter)
        splitter_close(walk->splitter);
    free(walk->splitter);
    walk->splitter = NULL;
}
