/* Decodes the values of a column's pages, in whichever encoding. Nulls have no value here. */
#pragma once
#include "io/format/parquet/file/integers.h"
#include "io/format/parquet/file/page.h"

/* The most numbers that one call takes. */
enum { PARQUET_BATCH = 1024 };

struct parquet_decoder {
    struct parquet_pages pages;
    struct parquet_page page, dictionary;
    bool has_dictionary;
    uint32_t *entries; /* where each string of the dictionary begins, and where the last ends */
    size_t entry_capacity;

    bool started;
    size_t at; /* in the page's body; under BYTE_STREAM_SPLIT, in values */
    struct hybrid hybrid;
    struct delta lengths, prefixes;
    uint8_t *joined; /* the latest string, where the encoding has it in pieces */
    size_t joined_bytes, joined_capacity;
};

/* A value of a column that stores strings of bytes. */
struct parquet_string {
    const struct parquet_page *page; /* in whose body it lies, or null if it lies at `bytes` */
    size_t at, length;
    const uint8_t *bytes;
};

static inline bool parquet_stores_strings(const struct parquet_column *column)
{
    return column->stored == PARQUET_INT96 || column->stored >= PARQUET_BYTE_ARRAY;
}

void parquet_decoder_start(struct parquet_decoder *decoder, const struct parquet_chunk *chunk);
/* Moves on to the chunk's next data page. */
int parquet_decoder_next_page(struct parquet_decoder *decoder, struct error *err);
/* Writes the column's `width` in bytes for each. */
int parquet_decode_numbers(struct parquet_decoder *decoder, size_t count, uint8_t *out,
                           struct error *err);
int parquet_decode_string(struct parquet_decoder *decoder, struct parquet_string *string,
                          struct error *err);
void parquet_decoder_free(struct parquet_decoder *decoder);
