#include "io/format/parquet/file/footer.h"

#include "base/bytes.h"
#include "base/text.h"

enum { MAGIC_BYTES = 4, TAIL_BYTES = 8 };
/* Most footers fit in this, which saves a second request. */
#define FIRST_READ_BYTES (64 * KIB)

bool parquet_looks_likely(const uint8_t *start, size_t length)
{
    return bytes_begin_with(start, length, "PAR1") || bytes_begin_with(start, length, "PARE");
}

static int refuse_footer(struct error *err)
{
    return fail(err, EBADMSG, "its footer is damaged; copy or write the file again");
}

static int refuse_ending(const struct parquet_input *input, struct error *err)
{
    uint8_t start[32];
    size_t length = MIN(input->size, sizeof start);
    if (!length)
        return fail(err, EBADMSG, "the file is empty; copy or write it again");
    TRY(input->read(input->context, 0, length, start, err));
    if (bytes_begin_with(start, length, "version https://git-lfs"))
        return fail(err, EBADMSG,
                    "it is a Git LFS pointer in the place of a Parquet file; run `git lfs pull`");
    if (!parquet_looks_likely(start, length))
        return fail(err, EBADMSG, "not a Parquet file: it neither begins nor ends with PAR1");
    return fail(err, EBADMSG,
                "the Parquet file has no footer, so it is cut short at byte %ju or still being "
                "written; copy or write it again",
                (uintmax_t)input->size);
}

static int fetch_footer(struct parquet_footer *footer, struct error *err)
{
    const struct parquet_input *input = &footer->input;
    if (input->size < MAGIC_BYTES + TAIL_BYTES)
        return refuse_ending(input, err);
    size_t got = MIN(input->size, FIRST_READ_BYTES);
    AUTO_FREE uint8_t *last = malloc(got);
    if (!last)
        return fail_memory(err);
    TRY(input->read(input->context, input->size - got, got, last, err));
    const uint8_t *tail = last + got - TAIL_BYTES;
    if (!memcmp(tail + 4, "PARE", MAGIC_BYTES))
        return fail(err, ENOTSUP, "the Parquet file is encrypted; write it again without that");
    if (memcmp(tail + 4, "PAR1", MAGIC_BYTES) != 0)
        return refuse_ending(input, err);
    size_t length = footer->length = load_u32(tail);
    if (!length || length > input->size - MAGIC_BYTES - TAIL_BYTES)
        return refuse_footer(err);
    if (length > PARQUET_MAX_FOOTER_BYTES)
        return fail(err, EFBIG, "its footer is larger than the limit of %s; write smaller files",
                    text_size(PARQUET_MAX_FOOTER_BYTES).text);
    if (!(footer->bytes = malloc(length)))
        return fail_memory(err);
    size_t known = MIN(length, got - TAIL_BYTES);
    memcpy(footer->bytes + length - known, tail - known, known);
    return known == length ? 0
                           : input->read(input->context, input->size - TAIL_BYTES - length,
                                         length - known, footer->bytes, err);
}

static int read_group(struct parquet_footer *footer, struct thrift *in, struct error *err)
{
    uint64_t rows = 0;
    const uint8_t *chunks = NULL;
    THRIFT_EACH_FIELD (in, field) {
        if (field.id == 1 && field.type == THRIFT_LIST)
            chunks = in->at;
        if (field.id == 3)
            rows = thrift_count(in, field.type, INT64_MAX);
        else
            thrift_skip(in, field.type);
    }
    if (in->failed || !chunks)
        return refuse_footer(err);
    if (rows > UINT32_MAX - footer->rows)
        return fail(err, EFBIG, "it has more than %u rows, which is the limit for one file",
                    UINT32_MAX);
    if (!rows)
        return 0;
    if (!ARRAY_RESERVE(footer->groups, footer->group_capacity, footer->group_count + 1))
        return fail_memory(err);
    footer->groups[footer->group_count++] =
        (struct parquet_group){ (uint32_t)rows, (uint32_t)(chunks - footer->bytes) };
    footer->rows += (uint32_t)rows;
    return 0;
}

static void read_note(struct parquet_footer *footer, struct thrift *in)
{
    struct thrift_text key = { "", 0 }, value = { "", 0 };
    THRIFT_EACH_FIELD (in, field) {
        if (field.id == 1 || field.id == 2)
            *(field.id == 1 ? &key : &value) = thrift_text(in, field.type);
        else
            thrift_skip(in, field.type);
    }
    if (key.length == strlen("huggingface") && !memcmp(key.bytes, "huggingface", key.length))
        footer->features = value;
}

int parquet_footer_read(struct parquet_footer *footer, const struct parquet_input *input,
                        struct error *err)
{
    *footer = (struct parquet_footer){ .input = *input, .features = { "", 0 } };
    TRY(fetch_footer(footer, err));
    struct thrift in = { footer->bytes, footer->bytes + footer->length, false };
    uint64_t stated_rows = 0;
    THRIFT_EACH_FIELD (&in, field) {
        if (field.id == 3) {
            stated_rows = thrift_count(&in, field.type, INT64_MAX);
        } else if (field.id == 2 && !footer->schema.count) {
            size_t nodes = thrift_enter_list(&in, field.type, THRIFT_STRUCT);
            TRY(parquet_schema_read(&footer->schema, &in, nodes, err));
        } else if (field.id == 4) {
            for (size_t left = thrift_enter_list(&in, field.type, THRIFT_STRUCT); left; left--)
                TRY(read_group(footer, &in, err));
        } else if (field.id == 5) {
            for (size_t left = thrift_enter_list(&in, field.type, THRIFT_STRUCT); left; left--)
                read_note(footer, &in);
        } else {
            thrift_skip(&in, field.type);
        }
    }
    /* Some old writers leave the total at 0. */
    if (in.failed || (stated_rows && stated_rows != footer->rows))
        return refuse_footer(err);
    return footer->schema.count ? 0 : fail(err, EBADMSG, "the table has no column");
}

void parquet_footer_free(struct parquet_footer *footer)
{
    parquet_schema_free(&footer->schema);
    free(footer->groups);
    free(footer->bytes);
    *footer = (struct parquet_footer){ 0 };
}

static void read_statistics(struct thrift *in, struct parquet_chunk *chunk)
{
    THRIFT_EACH_FIELD (in, field) {
        if (field.id == 3)
            chunk->nulls = (uint64_t)MAX(thrift_integer(in, field.type), 0);
        else
            thrift_skip(in, field.type);
    }
}

/* Returns the stored type. */
static int64_t read_chunk(struct thrift *in, struct parquet_chunk *chunk)
{
    int64_t stored = -1, dictionary = 0;
    THRIFT_EACH_FIELD (in, field) {
        if (field.id == 1)
            stored = thrift_integer(in, field.type);
        else if (field.id == 4)
            chunk->codec = (uint32_t)thrift_count(in, field.type, INT32_MAX);
        else if (field.id == 5)
            chunk->values = thrift_count(in, field.type, INT64_MAX);
        else if (field.id == 6)
            chunk->unpacked_bytes = thrift_count(in, field.type, INT64_MAX);
        else if (field.id == 7)
            chunk->length = thrift_count(in, field.type, INT64_MAX);
        else if (field.id == 9)
            chunk->offset = thrift_count(in, field.type, INT64_MAX);
        else if (field.id == 11)
            dictionary = thrift_integer(in, field.type);
        else if (field.id == 12 && thrift_enter_struct(in, field.type))
            read_statistics(in, chunk);
        else
            thrift_skip(in, field.type);
    }
    if (dictionary > 0 && (uint64_t)dictionary < chunk->offset)
        chunk->offset = (uint64_t)dictionary;
    chunk->nulls = MIN(chunk->nulls, chunk->values);
    return stored;
}

int parquet_footer_chunk(const struct parquet_footer *footer, size_t group, size_t column,
                         struct parquet_chunk *chunk, struct error *err)
{
    struct thrift in = { footer->bytes + footer->groups[group].chunks_at,
                         footer->bytes + footer->length, false };
    if (thrift_enter_list(&in, THRIFT_LIST, THRIFT_STRUCT) != footer->schema.count)
        return refuse_footer(err);
    for (size_t i = 0; i < column; i++)
        thrift_skip(&in, THRIFT_STRUCT);
    int64_t stored = -1;
    *chunk = (struct parquet_chunk){ 0 };
    THRIFT_EACH_FIELD (&in, field) {
        if (field.id == 8 || field.id == 9)
            return fail(err, ENOTSUP, "it is encrypted; write the file again without that");
        if (field.id == 3 && thrift_enter_struct(&in, field.type))
            stored = read_chunk(&in, chunk);
        else if (field.id != 1)
            thrift_skip(&in, field.type);
        else if (thrift_text(&in, field.type).length)
            return fail(err, ENOTSUP, "its values lie in other files; name those in \"source\"");
    }
    if (in.failed || stored != footer->schema.columns[column].stored ||
        chunk->offset + chunk->length > footer->input.size - TAIL_BYTES - footer->length)
        return refuse_footer(err);
    return 0;
}
