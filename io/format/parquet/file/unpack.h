/* Undoes the compression of Parquet pages, through each codec's own library. */
#pragma once
#include <stdbool.h>

#include "base/error.h"

/* The numbers are the format's. */
enum parquet_codec {
    PARQUET_UNCOMPRESSED,
    PARQUET_SNAPPY,
    PARQUET_GZIP,
    PARQUET_LZO,
    PARQUET_BROTLI,
    PARQUET_LZ4,
    PARQUET_ZSTD,
    PARQUET_LZ4_RAW,
    /* Not the format's: the bytes between two restart points of a Snappy page. */
    PARQUET_SNAPPY_RUN = 255,
};

const char *parquet_codec_name(uint32_t codec);
/* Fails for a codec that a file may not name, or that isn't read. */
int parquet_check_codec(uint32_t codec, struct error *err);
/* The bytes must unpack to exactly `length`. */
int parquet_unpack(enum parquet_codec codec, const uint8_t *packed, size_t packed_bytes,
                   uint8_t *out, size_t length, struct error *err);

/* A place in a Snappy page from which nothing refers back, so that unpacking can start there. */
struct restart_point {
    uint32_t packed, unpacked;
};

struct restart_points {
    struct restart_point *items; /* ascending, from the page's start to its end */
    size_t count, capacity;
};

/* For a page that has been unpacked without fault. Returns false when memory runs out. */
bool snappy_find_restarts(const uint8_t *packed, size_t packed_bytes,
                          struct restart_points *points);
