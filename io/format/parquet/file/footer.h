/* A Parquet file ends in a footer that names its columns and says where their pages lie. Rows come
 * in row groups, and each group has one chunk of pages for each column. Messages don't name the
 * file. */
#pragma once
#include "io/format/parquet/file/schema.h"

#define PARQUET_MAX_FOOTER_BYTES (256 * MIB)

/* How the reader gets at a file. `read` gives all the bytes or fails. */
struct parquet_input {
    int (*read)(void *context, uint64_t offset, size_t length, uint8_t *out, struct error *err);
    void *context;
    uint64_t size;
    size_t ahead_bytes; /* how much is worth reading at once */
    bool distant;       /* so reading on is quicker than asking for the next few bytes */
};

struct parquet_footer {
    struct parquet_input input;
    uint8_t *bytes;
    size_t length;
    struct parquet_schema schema;
    struct parquet_group {
        uint32_t rows;
        uint32_t chunks_at; /* in `bytes`. Chunks are parsed on demand, as most are never read */
    } * groups;             /* those with rows */
    size_t group_count, group_capacity;
    uint32_t rows;
    struct thrift_text features; /* the JSON that Hugging Face's `datasets` leaves, or empty */
};

struct parquet_chunk {
    uint64_t offset, length; /* of its pages in the file */
    uint64_t unpacked_bytes;
    uint64_t values; /* nulls and empty lists count too */
    uint64_t nulls;  /* how many of those are such, or fewer where the writer doesn't say */
    uint32_t codec;
};

bool parquet_looks_likely(const uint8_t *start, size_t length);
/* Call parquet_footer_free afterwards, whatever the result. */
int parquet_footer_read(struct parquet_footer *footer, const struct parquet_input *input,
                        struct error *err);
void parquet_footer_free(struct parquet_footer *footer);
int parquet_footer_chunk(const struct parquet_footer *footer, size_t group, size_t column,
                         struct parquet_chunk *chunk, struct error *err);
