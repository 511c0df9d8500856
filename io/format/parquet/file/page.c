#include "io/format/parquet/file/page.h"

#include <zlib.h>

#include "base/bytes.h"

enum page_type { DATA_PAGE, INDEX_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 };

/* A header is some dozen bytes, unless its statistics quote whole values. */
#define USUAL_HEADER_BYTES ((size_t)256)
#define MAX_HEADER_BYTES (64 * MIB)
#define FIRST_AHEAD_BYTES (256 * KIB)
/* From this mean size on, finding a page's values one by one beats reading it whole. */
#define LARGE_VALUE_BYTES (8 * KIB)

struct header {
    uint32_t type, unpacked_bytes, packed_bytes, count, encoding;
    uint32_t level_encoding[2], level_bytes[2]; /* of repetitions and definitions */
    uint32_t checksum;
    bool has_checksum, described, stored_plainly;
};

void parquet_pages_start(struct parquet_pages *pages, const struct parquet_chunk *chunk)
{
    pages->chunk = *chunk;
    pages->page_offset = pages->next_offset = chunk->offset;
}

static uint64_t chunk_end(const struct parquet_pages *pages)
{
    return pages->chunk.offset + pages->chunk.length;
}

/* Copies what the window has of a range's start. Returns how much that is. */
static size_t take_from_window(const struct parquet_pages *pages, uint64_t offset, size_t length,
                               uint8_t *out)
{
    uint64_t at = offset - pages->window_offset;
    if (offset < pages->window_offset || at >= pages->window_bytes)
        return 0;
    length = MIN(length, pages->window_bytes - at);
    memmove(out, (uint8_t *)pages->window.data + at, length);
    return length;
}

/* The range lies within the chunk. */
static int fetch(struct parquet_pages *pages, uint64_t offset, size_t length, const uint8_t **bytes,
                 struct error *err)
{
    if (!pages->window_bytes || offset < pages->window_offset ||
        offset + length > pages->window_offset + pages->window_bytes) {
        bool hops = pages->locating && !pages->input->distant;
        /* It starts small, for whoever wants only the first rows. */
        size_t ahead =
            hops ? USUAL_HEADER_BYTES
                 : MIN(FIRST_AHEAD_BYTES + 4 * pages->fetched_bytes, pages->input->ahead_bytes);
        size_t wanted = MIN(length + ahead, chunk_end(pages) - offset);
        struct scratch larger = { 0 };
        uint8_t *to = wanted < pages->window.capacity
                          ? pages->window.data
                          : scratch_get(&larger, MIN(wanted + wanted / 4, pages->chunk.length) + 1);
        if (!to)
            return fail_memory(err);
        size_t kept = take_from_window(pages, offset, wanted, to);
        if (larger.data) {
            scratch_trim(&pages->window, 0);
            pages->window = larger;
        }
        pages->window_bytes = 0;
        if (kept < wanted)
            TRY(pages->input->read(pages->input->context, offset + kept, wanted - kept, to + kept,
                                   err));
        pages->fetched_bytes += wanted - kept;
        pages->window_offset = offset;
        pages->window_bytes = wanted;
    }
    *bytes = (uint8_t *)pages->window.data + (offset - pages->window_offset);
    return 0;
}

static uint32_t read_size(struct thrift *in, struct thrift_field field)
{
    return (uint32_t)thrift_count(in, field.type, PARQUET_MAX_PAGE_BYTES);
}

static void read_description(struct thrift *in, enum page_type type, struct header *header)
{
    header->described = header->type == type;
    THRIFT_EACH_FIELD (in, field) {
        if (field.id == 1)
            header->count = read_size(in, field);
        else if (field.id == (type == DATA_PAGE_V2 ? 4 : 2))
            header->encoding = read_size(in, field);
        else if (type == DATA_PAGE && (field.id == 3 || field.id == 4))
            header->level_encoding[4 - field.id] = read_size(in, field);
        else if (type == DATA_PAGE_V2 && (field.id == 5 || field.id == 6))
            header->level_bytes[6 - field.id] = read_size(in, field);
        else if (type == DATA_PAGE_V2 && field.id == 7 && field.type == THRIFT_FALSE)
            header->stored_plainly = true;
        else
            thrift_skip(in, field.type);
    }
}

static struct header parse_header(struct thrift *in)
{
    struct header header = { .type = UINT32_MAX };
    THRIFT_EACH_FIELD (in, field) {
        header.has_checksum |= field.id == 4;
        if (field.id == 1)
            header.type = read_size(in, field);
        else if (field.id == 2)
            header.unpacked_bytes = read_size(in, field);
        else if (field.id == 3)
            header.packed_bytes = read_size(in, field);
        else if (field.id == 4)
            header.checksum = (uint32_t)thrift_integer(in, field.type);
        else if (field.id >= 5 && field.id <= 8 && thrift_enter_struct(in, field.type))
            read_description(in, (enum page_type)(field.id - 5), &header);
        else
            thrift_skip(in, field.type);
    }
    return header;
}

/* Leaves `next_offset` at the page's first byte after the header. */
static int read_header(struct parquet_pages *pages, struct header *header, struct error *err)
{
    uint64_t left = chunk_end(pages) - pages->next_offset;
    pages->page_offset = pages->next_offset;
    if (!left)
        return parquet_refuse_page("its pages have fewer values than the footer says", err);
    for (size_t length = USUAL_HEADER_BYTES;; length *= 4) {
        const uint8_t *bytes;
        length = MIN(length, left);
        TRY(fetch(pages, pages->next_offset, length, &bytes, err));
        struct thrift in = { bytes, bytes + length, false };
        *header = parse_header(&in);
        if (in.failed && length < MIN(left, MAX_HEADER_BYTES))
            continue;
        uint64_t used = (uint64_t)(in.at - bytes);
        uint64_t levels = (uint64_t)header->level_bytes[0] + header->level_bytes[1];
        if (in.failed || !header->described || header->packed_bytes > left - used ||
            levels > MIN(header->packed_bytes, header->unpacked_bytes) ||
            header->unpacked_bytes > pages->chunk.unpacked_bytes)
            return parquet_refuse_page("a page's header is damaged", err);
        pages->next_offset += used;
        return 0;
    }
}

int parquet_page_bytes(struct parquet_pages *pages, const struct parquet_page *page, size_t at,
                       size_t length, const uint8_t **bytes, struct error *err)
{
    if (at > page->length || length > page->length - at)
        return parquet_refuse_page("a value reaches beyond its page", err);
    if (!page->body)
        return fetch(pages, page->offset + at, length, bytes, err);
    *bytes = page->body + at;
    return 0;
}

static int keep_levels(struct parquet_page *page, unsigned which, const uint8_t *bytes,
                       size_t length, struct error *err)
{
    uint8_t *copy = scratch_get(&page->level_memory[which], length + 1);
    if (!copy)
        return fail_memory(err);
    memcpy(copy, bytes, length);
    *(which ? &page->definitions : &page->repetitions) = (struct parquet_levels){ copy, length };
    return 0;
}

/* In the first version of pages, the levels lead the body, each kind behind its length. */
static int read_leading_levels(struct parquet_pages *pages, const struct header *header,
                               struct parquet_page *page, struct error *err)
{
    for (unsigned which = 0; which < 2; which++) {
        const uint8_t *bytes;
        if (!(which ? pages->column->present_level : pages->column->depth))
            continue;
        if (header->level_encoding[which] != PARQUET_RLE)
            return fail(err, ENOTSUP,
                        "its levels have the obsolete BIT_PACKED encoding, which echod doesn't "
                        "read; write the file again");
        TRY(parquet_page_bytes(pages, page, page->values_at, 4, &bytes, err));
        size_t length = load_u32(bytes);
        TRY(parquet_page_bytes(pages, page, page->values_at + 4, length, &bytes, err));
        TRY(keep_levels(page, which, bytes, length, err));
        page->values_at += 4 + length;
    }
    return 0;
}

static bool stays_in_file(const struct parquet_pages *pages, const struct header *header,
                          const struct parquet_page *page)
{
    if (page->codec != PARQUET_UNCOMPRESSED || pages->column->stored != PARQUET_BYTE_ARRAY ||
        page->length / LARGE_VALUE_BYTES < MAX(header->count, 1U))
        return false;
    /* A dictionary is read out of order, and a checksum needs the whole page. */
    if (page->is_dictionary)
        return pages->locating;
    return header->encoding == PARQUET_PLAIN && (pages->locating || !header->has_checksum);
}

static int read_page(struct parquet_pages *pages, const struct header *header, uint64_t offset,
                     struct parquet_page *page, struct error *err)
{
    size_t levels = (size_t)header->level_bytes[0] + header->level_bytes[1];
    page->is_dictionary = header->type == DICTIONARY_PAGE;
    page->count = header->count;
    page->encoding = header->encoding;
    page->body = NULL;
    page->values_at = page->restarts.count = 0;
    page->length = header->unpacked_bytes - levels;
    page->offset = offset + levels;
    page->packed_bytes = (uint32_t)(header->packed_bytes - levels);
    page->codec = header->stored_plainly ? PARQUET_UNCOMPRESSED : (uint8_t)pages->chunk.codec;
    if (page->codec == PARQUET_UNCOMPRESSED && page->packed_bytes != page->length)
        return parquet_refuse_page("a page's header is damaged", err);

    const uint8_t *bytes;
    bool stays = stays_in_file(pages, header, page);
    TRY(fetch(pages, offset, stays ? levels : header->packed_bytes, &bytes, err));
    if (!stays && header->has_checksum && crc32(0, bytes, header->packed_bytes) != header->checksum)
        return parquet_refuse_page("a page's checksum is wrong", err);
    if (header->type == DATA_PAGE_V2) {
        TRY(keep_levels(page, 0, bytes, header->level_bytes[0], err));
        TRY(keep_levels(page, 1, bytes + header->level_bytes[0], header->level_bytes[1], err));
    }
    if (!stays) {
        uint8_t *body = scratch_get(&page->memory, page->length + 1);
        if (!body)
            return fail_memory(err);
        TRY(parquet_unpack(page->codec, bytes + levels, page->packed_bytes, body, page->length,
                           err));
        page->body = body;
        if (pages->locating && page->codec == PARQUET_SNAPPY && page->length &&
            !snappy_find_restarts(bytes + levels, page->packed_bytes, &page->restarts))
            return fail_memory(err);
    }
    /* Otherwise a huge page would take its memory twice. */
    if (pages->window.capacity > 2 * pages->input->ahead_bytes + 8 * MIB && !stays) {
        scratch_trim(&pages->window, 0);
        pages->window_bytes = 0;
    }
    return header->type == DATA_PAGE ? read_leading_levels(pages, header, page, err) : 0;
}

int parquet_pages_next(struct parquet_pages *pages, struct parquet_page *data,
                       struct parquet_page *dictionary, struct error *err)
{
    struct header header = { 0 };
    do {
        TRY(read_header(pages, &header, err));
        pages->next_offset += header.packed_bytes;
    } while (header.type == INDEX_PAGE);
    bool is_dictionary = header.type == DICTIONARY_PAGE;
    TRY(read_page(pages, &header, pages->next_offset - header.packed_bytes,
                  is_dictionary ? dictionary : data, err));
    return is_dictionary;
}

/* The last restart point that isn't past `at`. */
static const struct restart_point *restart_before(const struct restart_points *points, size_t at)
{
    const struct restart_point *low = points->items;
    for (size_t count = points->count; count > 1; count -= count / 2)
        low += low[count / 2].unpacked <= at ? count / 2 : 0;
    return low;
}

struct parquet_place parquet_page_place(const struct parquet_page *page, size_t at, size_t length)
{
    if (page->codec == PARQUET_UNCOMPRESSED || !length)
        return (struct parquet_place){ page->offset + at, (uint32_t)length, (uint32_t)length, 0,
                                       PARQUET_UNCOMPRESSED };
    if (!page->restarts.count)
        return (struct parquet_place){ page->offset, page->packed_bytes, (uint32_t)page->length,
                                       (uint32_t)at, page->codec };
    const struct restart_point *from = restart_before(&page->restarts, at);
    const struct restart_point *to = restart_before(&page->restarts, at + length - 1) + 1;
    return (struct parquet_place){ page->offset + from->packed, to->packed - from->packed,
                                   to->unpacked - from->unpacked, (uint32_t)at - from->unpacked,
                                   PARQUET_SNAPPY_RUN };
}

void parquet_page_free(struct parquet_page *page)
{
    free(page->restarts.items);
    scratch_trim(&page->memory, 0);
    scratch_trim(&page->level_memory[0], 0);
    scratch_trim(&page->level_memory[1], 0);
}

void parquet_pages_free(struct parquet_pages *pages)
{
    scratch_trim(&pages->window, 0);
}
