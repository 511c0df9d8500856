#include "io/shards/fetch.h"

#include "base/parallel.h"
#include "io/format/published.h"
#include "io/storage/storage.h"

struct fetching {
    const struct shard_readers *shared;
    struct named_record **wanted;
    struct shard_index index;
};

static int fetch_one(void *argument, size_t item, struct error *err)
{
    const struct fetching *fetching = argument;
    const struct source *source = fetching->shared->source;
    struct named_record *named = fetching->wanted[item];
    if (named->number >= fetching->index.count)
        return fail(err, ESTALE, "%s: the shard has become shorter",
                    source->set.paths.items[named->shard]);
    struct index_entry entry = fetching->index.entries[named->number];
    if (!record_extend(&named->record, entry.length))
        return fail_memory(err);
    named->record->file = named->shard;
    named->record->number = named->number;
    fetching->shared->meter->bytes += entry.length;
    return storage_read(
        &(struct input_context){ .set = &source->set, .stop = &fetching->shared->stopping },
        named->shard, entry.offset, entry.length, named->record->bytes, err);
}

int fetch_by_index(const struct shard_readers *shared, struct named_record **wanted, size_t count,
                   struct error *err)
{
    AUTO_PUBLISHED struct published *published = NULL;
    if (count)
        TRY(published_open(shared->source, &published, err));
    if (!published || !published_has_places(published))
        return 0;
    for (size_t at = 0, run; at < count; at += run) {
        for (run = 1; at + run < count && wanted[at + run]->shard == wanted[at]->shard;)
            run++;
        struct fetching fetching = { .shared = shared, .wanted = wanted + at };
        int result =
            published_read(published, wanted[at]->shard, &shared->stopping, &fetching.index, err);
        /* Reading such a shard in order explains why it cannot be. */
        if (result == 0 && !fetching.index.piece_count)
            result = parallel_each(run, MAX_PARALLEL, fetch_one, &fetching, err);
        free(fetching.index.entries);
        free(fetching.index.pieces);
        TRY(result);
    }
    return 0;
}
