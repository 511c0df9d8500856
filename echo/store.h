/* The store holds what one stream keeps for its echoes, in memfd segments that only the daemon
 * can write. It is only a cache: an allocation may be refused at any time. Bookkeeping lives
 * outside the segments. Its stream's flow owns it, and any thread may call it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/list.h"

struct store;

/* The store owns it. It is open, then perhaps closing, and never opens again. The first part is
 * fixed, and whoever holds one of its blocks may read that and `closing`. The rest is under the
 * store's lock. */
struct store_segment {
    uint32_t id; /* from 1, never reused within a store */
    int fd;
    uint8_t *memory;
    size_t bytes;

    struct store *store;
    struct list link, blocks;
    size_t used_bytes;
    atomic_bool closing; /* gives out no more blocks, and goes with its last one */
};

/* It is free, and the store's, or else it is held, by counted references. The thread that allocates
 * it writes its data before sharing it; after that all only read, trainers too. Holders may read
 * the first part, and the last release frees it. */
struct store_block {
    uint8_t *data; /* 64-byte aligned */
    size_t bytes;
    struct store_segment *segment;

    atomic_uint references;
    bool free;
    struct list neighbours, bin;
};

struct store_usage {
    size_t limit_bytes, mapped_bytes, used_bytes;
    uint64_t refusals, segments_freed;
};

/* Starts with a limit of 0. Returns null when memory runs out. */
struct store *store_new(void);
/* All blocks must have been released. */
void store_free(struct store *store);

/* Returns a block with one reference, or null. */
struct store_block *store_allocate(struct store *store, size_t bytes);
struct store_block *store_block_share(struct store_block *block);
/* Drops the reference in `*block`, if there is one, and clears the pointer. */
void store_block_release(struct store_block **block);

/* Segments beyond the limit are marked as closing. Returns whether any is, in which case the
 * caller should release the blocks that lie in them. */
bool store_set_limit(struct store *store, size_t bytes);
struct store_usage store_usage(struct store *store);
bool store_has_segment(struct store *store, uint32_t id);
