/* After a seek, the shuffle buffer needs a few records from each of the shards that came last. */
#pragma once
#include "io/shards/shard_reader.h"

struct named_record {
    uint64_t pass, number, id;
    uint32_t shard;
    struct record *record; /* null after a dry run */
};

/* Reads them one by one, where a published index has their places. Otherwise it reads none. Those
 * of one shard should follow each other. */
int fetch_by_index(const struct shard_readers *shared, struct named_record **wanted, size_t count,
                   struct error *err);
