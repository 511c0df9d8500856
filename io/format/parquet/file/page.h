/* Walks the pages of one column chunk, and unpacks them. Large uncompressed strings stay in the
 * file until they are asked for, so neither memory nor time goes to those that aren't. */
#pragma once
#include "io/format/parquet/file/footer.h"
#include "io/format/parquet/file/unpack.h"

#define PARQUET_MAX_PAGE_BYTES ((size_t)INT32_MAX)

/* The numbers are the format's. */
enum parquet_encoding {
    PARQUET_PLAIN,
    PARQUET_PLAIN_DICTIONARY = 2,
    PARQUET_RLE,
    PARQUET_BIT_PACKED,
    PARQUET_DELTA_BINARY_PACKED,
    PARQUET_DELTA_LENGTH_BYTE_ARRAY,
    PARQUET_DELTA_BYTE_ARRAY,
    PARQUET_RLE_DICTIONARY,
    PARQUET_BYTE_STREAM_SPLIT,
};

/* How to get one value without the rest of its page: read `packed_bytes` at `offset`, unpack them
 * to `unpacked_bytes`, and pass over `skip`. */
struct parquet_place {
    uint64_t offset;
    uint32_t packed_bytes, unpacked_bytes, skip;
    uint8_t codec;
};

struct parquet_page {
    bool is_dictionary;
    uint32_t count; /* of values, with nulls and empty lists */
    uint32_t encoding;
    struct parquet_levels {
        const uint8_t *bytes;
        size_t length;
    } repetitions, definitions;

    /* The part that is compressed as one. */
    const uint8_t *body; /* null where it has been left in the file */
    size_t length, values_at;
    uint64_t offset;
    uint32_t packed_bytes;
    uint8_t codec;
    struct restart_points restarts;
    struct scratch memory, level_memory[2];
};

struct parquet_pages {
    const struct parquet_input *input;
    const struct parquet_column *column;
    bool locating; /* whether parquet_page_place will be called */
    struct parquet_chunk chunk;
    uint64_t page_offset, next_offset;

    struct scratch window;
    uint64_t window_offset;
    size_t window_bytes, fetched_bytes;
};

void parquet_pages_start(struct parquet_pages *pages, const struct parquet_chunk *chunk);
/* Reads the chunk's next page into the one or the other, and returns which: 1 for a dictionary. */
int parquet_pages_next(struct parquet_pages *pages, struct parquet_page *data,
                       struct parquet_page *dictionary, struct error *err);
void parquet_pages_free(struct parquet_pages *pages);

/* Points at a part of the body, which stays at least until the next call. */
int parquet_page_bytes(struct parquet_pages *pages, const struct parquet_page *page, size_t at,
                       size_t length, const uint8_t **bytes, struct error *err);
struct parquet_place parquet_page_place(const struct parquet_page *page, size_t at, size_t length);
void parquet_page_free(struct parquet_page *page);

static inline int parquet_refuse_page(const char *what, struct error *err)
{
    return fail(err, EBADMSG, "%s; copy or write the file again", what);
}
