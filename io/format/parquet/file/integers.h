/* The two ways in which Parquet packs integers. Both are decoded on demand, so a few
 * bytes that stand for a billion values take no memory. A fault shows in `in.failed`. */
#pragma once
#include "io/format/parquet/file/thrift.h"

/* Runs of one value, mixed with bit-packed groups: levels, dictionary indices and booleans. */
struct hybrid {
    struct thrift in;
    unsigned width; /* in bits, at most 32 */
    uint64_t left;  /* in the present run */
    uint32_t repeated;
    const uint8_t *packed; /* null in a run of one value */
    uint64_t bit;
};

struct hybrid hybrid_on(const uint8_t *bytes, size_t length, unsigned width);
/* One packed run without a header, as plain booleans are. */
struct hybrid hybrid_on_bits(const uint8_t *bytes, size_t length);
void hybrid_take(struct hybrid *hybrid, uint32_t *out, size_t count);

/* DELTA_BINARY_PACKED: blocks of differences, each in miniblocks of one width. */
struct delta {
    struct thrift in;
    uint64_t left, miniblocks, miniblock_values;
    uint64_t value, least;
    bool started;
    const uint8_t *widths, *packed;
    uint64_t widths_left, packed_left, bit;
    unsigned width;
};

struct delta delta_on(const uint8_t *bytes, size_t length);
uint64_t delta_next(struct delta *delta);
/* Where the bytes after the last value begin, or null for a fault. */
const uint8_t *delta_end(struct delta delta);
