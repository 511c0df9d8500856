#include "io/format/parquet/file/decoder.h"

#include "base/bytes.h"

static int refuse_values(struct error *err)
{
    return parquet_refuse_page("a page's values are damaged", err);
}

static int refuse_encoding(uint32_t encoding, struct error *err)
{
    return fail(err, ENOTSUP,
                "it has encoding number %u, which echod doesn't read for its type; write the file "
                "again with the writer's defaults",
                encoding);
}

void parquet_decoder_start(struct parquet_decoder *decoder, const struct parquet_chunk *chunk)
{
    parquet_pages_start(&decoder->pages, chunk);
    decoder->has_dictionary = false;
}

/* Reads the length before a plain string, and moves past both. */
static int pass_string(struct parquet_decoder *decoder, const struct parquet_page *page, size_t *at,
                       size_t *length, struct error *err)
{
    *length = decoder->pages.column->width;
    if (!*length) {
        const uint8_t *bytes;
        TRY(parquet_page_bytes(&decoder->pages, page, *at, 4, &bytes, err));
        *length = load_u32(bytes);
        *at += 4;
    }
    if (*length > page->length - *at)
        return refuse_values(err);
    *at += *length;
    return 0;
}

static int take_dictionary(struct parquet_decoder *decoder, struct error *err)
{
    const struct parquet_page *page = &decoder->dictionary;
    const struct parquet_column *column = decoder->pages.column;
    if (column->stored == PARQUET_BOOLEAN ||
        (page->encoding != PARQUET_PLAIN && page->encoding != PARQUET_PLAIN_DICTIONARY))
        return refuse_encoding(page->encoding, err);
    if (decoder->has_dictionary || page->count > page->length / (column->width ? column->width : 4))
        return refuse_values(err);
    decoder->has_dictionary = true;
    if (column->width)
        return 0;
    if (!ARRAY_RESERVE(decoder->entries, decoder->entry_capacity, (size_t)page->count + 1))
        return fail_memory(err);
    decoder->entries[0] = 0;
    for (size_t i = 0, at = 0, length; i < page->count; i++) {
        TRY(pass_string(decoder, page, &at, &length, err));
        decoder->entries[i + 1] = (uint32_t)at;
    }
    return 0;
}

int parquet_decoder_next_page(struct parquet_decoder *decoder, struct error *err)
{
    int result;
    while ((result =
                parquet_pages_next(&decoder->pages, &decoder->page, &decoder->dictionary, err)) > 0)
        TRY(take_dictionary(decoder, err));
    if (decoder->page.encoding == PARQUET_PLAIN_DICTIONARY)
        decoder->page.encoding = PARQUET_RLE_DICTIONARY;
    decoder->started = false;
    return result;
}

static bool encoding_suits(uint32_t encoding, enum parquet_physical stored)
{
    switch (encoding) {
    case PARQUET_PLAIN:
    case PARQUET_RLE_DICTIONARY:
        return true;
    case PARQUET_RLE:
        return stored == PARQUET_BOOLEAN;
    case PARQUET_DELTA_BINARY_PACKED:
        return stored == PARQUET_INT32 || stored == PARQUET_INT64;
    case PARQUET_DELTA_LENGTH_BYTE_ARRAY:
        return stored == PARQUET_BYTE_ARRAY;
    case PARQUET_DELTA_BYTE_ARRAY:
        return stored >= PARQUET_BYTE_ARRAY;
    case PARQUET_BYTE_STREAM_SPLIT:
        return stored != PARQUET_BOOLEAN && stored != PARQUET_BYTE_ARRAY;
    default:
        return false;
    }
}

/* Starts on the integers at the present place, and moves past them. */
static int start_deltas(struct parquet_decoder *decoder, struct delta *delta, struct error *err)
{
    const struct parquet_page *page = &decoder->page;
    *delta = delta_on(page->body + decoder->at, page->length - decoder->at);
    const uint8_t *end = delta_end(*delta);
    if (!end)
        return refuse_values(err);
    decoder->at = (size_t)(end - page->body);
    return 0;
}

/* Not before the first value, as a page of nulls may have nothing to start on. */
static int start_values(struct parquet_decoder *decoder, struct error *err)
{
    const struct parquet_page *page = &decoder->page;
    const struct parquet_column *column = decoder->pages.column;
    size_t length = page->length - page->values_at;
    if (!encoding_suits(page->encoding, column->stored))
        return refuse_encoding(page->encoding, err);
    decoder->at = page->values_at;
    decoder->joined_bytes = 0;
    if (page->encoding == PARQUET_RLE_DICTIONARY) {
        if (!decoder->has_dictionary || !length)
            return refuse_values(err);
        decoder->hybrid =
            hybrid_on(page->body + decoder->at + 1, length - 1, page->body[decoder->at]);
    } else if (page->encoding == PARQUET_RLE) {
        if (length < 4)
            return refuse_values(err);
        decoder->hybrid = hybrid_on(page->body + decoder->at + 4, length - 4, 1);
    } else if (column->stored == PARQUET_BOOLEAN) {
        decoder->hybrid = hybrid_on_bits(page->body + decoder->at, length);
    } else if (page->encoding == PARQUET_BYTE_STREAM_SPLIT) {
        if (length % column->width)
            return refuse_values(err);
        decoder->at = 0;
    } else if (page->encoding != PARQUET_PLAIN) {
        if (page->encoding == PARQUET_DELTA_BYTE_ARRAY)
            TRY(start_deltas(decoder, &decoder->prefixes, err));
        TRY(start_deltas(decoder, &decoder->lengths, err));
    }
    decoder->started = true;
    return 0;
}

static int take_indices(struct parquet_decoder *decoder, size_t count, uint32_t *indices,
                        uint32_t limit, struct error *err)
{
    uint32_t highest = 0;
    hybrid_take(&decoder->hybrid, indices, count);
    for (size_t i = 0; i < count; i++)
        highest = MAX(highest, indices[i]);
    return decoder->hybrid.in.failed || highest >= limit ? refuse_values(err) : 0;
}

/* The page has the first byte of every value, then the second of each, and so on. */
static int join_streams(struct parquet_decoder *decoder, size_t count, uint8_t *out,
                        struct error *err)
{
    const struct parquet_page *page = &decoder->page;
    size_t width = decoder->pages.column->width, all = (page->length - page->values_at) / width;
    if (count > all - decoder->at)
        return refuse_values(err);
    const uint8_t *stream = page->body + page->values_at + decoder->at;
    for (size_t byte = 0; byte < width; byte++)
        for (size_t i = 0; i < count; i++)
            out[i * width + byte] = stream[byte * all + i];
    decoder->at += count;
    return 0;
}

int parquet_decode_numbers(struct parquet_decoder *decoder, size_t count, uint8_t *out,
                           struct error *err)
{
    const struct parquet_page *page = &decoder->page;
    size_t width = decoder->pages.column->width;
    uint32_t indices[PARQUET_BATCH];
    if (!decoder->started)
        TRY(start_values(decoder, err));
    if (page->encoding == PARQUET_RLE_DICTIONARY) {
        const uint8_t *entries = decoder->dictionary.body;
        TRY(take_indices(decoder, count, indices, decoder->dictionary.count, err));
        for (size_t i = 0; width == 4 && i < count; i++)
            memcpy(out + 4 * i, entries + 4 * (size_t)indices[i], 4);
        for (size_t i = 0; width == 8 && i < count; i++)
            memcpy(out + 8 * i, entries + 8 * (size_t)indices[i], 8);
    } else if (decoder->pages.column->stored == PARQUET_BOOLEAN) {
        TRY(take_indices(decoder, count, indices, 2, err));
        for (size_t i = 0; i < count; i++)
            out[i] = (uint8_t)indices[i];
    } else if (page->encoding == PARQUET_DELTA_BINARY_PACKED) {
        for (size_t i = 0; i < count; i++) {
            uint64_t number = delta_next(&decoder->lengths);
            memcpy(out + i * width, &number, width);
        }
        return decoder->lengths.in.failed ? refuse_values(err) : 0;
    } else if (page->encoding == PARQUET_BYTE_STREAM_SPLIT) {
        return join_streams(decoder, count, out, err);
    } else {
        const uint8_t *bytes;
        TRY(parquet_page_bytes(&decoder->pages, page, decoder->at, count * width, &bytes, err));
        memcpy(out, bytes, count * width);
        decoder->at += count * width;
    }
    return 0;
}

static int look_up_string(struct parquet_decoder *decoder, struct parquet_string *string,
                          struct error *err)
{
    uint32_t index;
    size_t width = decoder->pages.column->width;
    TRY(take_indices(decoder, 1, &index, decoder->dictionary.count, err));
    string->page = &decoder->dictionary;
    string->at = width ? index * width : decoder->entries[index] + 4;
    string->length = width ? width : decoder->entries[index + 1] - string->at;
    return 0;
}

static int reserve_joined(struct parquet_decoder *decoder, size_t length,
                          struct parquet_string *string, struct error *err)
{
    if (!ARRAY_RESERVE(decoder->joined, decoder->joined_capacity, length + 1))
        return fail_memory(err);
    decoder->joined_bytes = length;
    *string = (struct parquet_string){ .length = length, .bytes = decoder->joined };
    return 0;
}

int parquet_decode_string(struct parquet_decoder *decoder, struct parquet_string *string,
                          struct error *err)
{
    const struct parquet_page *page = &decoder->page;
    size_t width = decoder->pages.column->width, length;
    if (!decoder->started)
        TRY(start_values(decoder, err));
    if (page->encoding == PARQUET_RLE_DICTIONARY)
        return look_up_string(decoder, string, err);
    if (page->encoding == PARQUET_BYTE_STREAM_SPLIT) {
        TRY(width > page->length ? refuse_values(err)
                                 : reserve_joined(decoder, width, string, err));
        return join_streams(decoder, 1, decoder->joined, err);
    }
    if (page->encoding == PARQUET_PLAIN) {
        TRY(pass_string(decoder, page, &decoder->at, &length, err));
    } else {
        length = (uint32_t)delta_next(&decoder->lengths);
        if (decoder->lengths.in.failed || length > page->length - decoder->at)
            return refuse_values(err);
        decoder->at += length;
    }
    *string = (struct parquet_string){ page, decoder->at - length, length, NULL };
    if (page->encoding != PARQUET_DELTA_BYTE_ARRAY)
        return 0;
    size_t shared = (uint32_t)delta_next(&decoder->prefixes);
    if (decoder->prefixes.in.failed || shared > decoder->joined_bytes ||
        (width && shared + length != width))
        return refuse_values(err);
    TRY(reserve_joined(decoder, shared + length, string, err));
    memcpy(decoder->joined + shared, page->body + decoder->at - length, length);
    return 0;
}

void parquet_decoder_free(struct parquet_decoder *decoder)
{
    parquet_pages_free(&decoder->pages);
    parquet_page_free(&decoder->page);
    parquet_page_free(&decoder->dictionary);
    free(decoder->entries);
    free(decoder->joined);
}
