/* Reads a source's samples on the caller's thread, with no daemon. */
#pragma once
#include "io/source/splitter.h"

/* Reads one sample of a source that isn't read in shard order. */
int walk_read(const struct source *source, uint64_t index, struct record **out, struct error *err);

/* Starts zeroed, but for `source` and `tour`. */
struct walk {
    const struct source *source;
    /* 0: all samples in order. Else at most this many: the first few, and then some from all over,
     * where the source can seek. */
    uint64_t tour;
    uint64_t count;
    uint32_t shard;
    struct splitter *splitter;
};

/* Returns 1 with a record, or 0 at the end. */
int walk_next(struct walk *walk, struct record **out, struct error *err);
void walk_end(struct walk *walk);
