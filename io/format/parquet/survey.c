/* Reads every file's footer once, several at a time, and keeps only what it says in sum. */
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/parquet/features.h"
#include "io/format/parquet/rows.h"

/* Row groups are joined into parts: to keep their number down, and since a part begins by reading
 * the footer again, which should be a small share of its cost. */
enum { MOST_PARTS = 65536, PART_TO_FOOTER = 4 };
/* What is left of a part after its last whole window is not delivered, so that is kept small. */
enum { LEAST_WINDOWS = 256 };
/* What writers unpack as one, unless told otherwise. */
#define SNAPPY_BLOCK_BYTES (64 * KIB)
#define USUAL_PAGE_BYTES MIB
enum { CELL_OVERHEAD = 3 };

struct file_survey {
    struct part {
        struct row_span span;
        uint32_t samples;
    } * parts;
    size_t part_count, part_capacity;
    uint32_t row_groups, rows;
    uint64_t tokens; /* of the part that is being made */
    uint64_t bytes;  /* of the wanted columns */
    struct index_forecast forecast;
};

struct survey {
    struct source *source;
    struct file_survey *files;
};

static void foretell(const struct parquet_column *column, const struct parquet_chunk *chunk,
                     uint32_t rows, struct index_forecast *forecast)
{
    uint64_t least = chunk->codec == PARQUET_UNCOMPRESSED ? LEAST_PLACED_BYTES
                     : chunk->codec == PARQUET_SNAPPY     ? SNAPPY_BLOCK_BYTES / SNAPPY_SURPLUS
                                                          : USUAL_PAGE_BYTES / OTHER_SURPLUS;
    /* Footers may say anything, and these sums must not wrap. */
    uint64_t values = MIN(chunk->values, UINT32_MAX),
             bytes = MIN(chunk->unpacked_bytes, UINT32_MAX);
    forecast->held_bytes += (uint64_t)rows * CELL_OVERHEAD;
    if (parquet_holds_numbers(column))
        forecast->held_bytes += column->depth ? values * element_traits[column->element].bytes : 0;
    else if (bytes / rows < least)
        forecast->held_bytes += bytes;
    else if (chunk->codec != PARQUET_UNCOMPRESSED)
        forecast->packed_bytes += chunk->length;
}

static int weigh_group(const struct parquet_footer *footer, size_t group, const ptrdiff_t *columns,
                       size_t count, struct file_survey *file, struct error *err)
{
    for (size_t i = 0; i < count; i++) {
        struct parquet_chunk chunk;
        if (columns[i] < 0)
            continue;
        const struct parquet_column *column = &footer->schema.columns[columns[i]];
        if (parquet_footer_chunk(footer, group, (size_t)columns[i], &chunk, err) < 0 ||
            parquet_check_codec(chunk.codec, err) < 0)
            return fail(err, err->code, "column \"%.200s\": %s", column->name, err->message);
        foretell(column, &chunk, footer->groups[group].rows, &file->forecast);
        file->bytes += chunk.length;
        file->tokens += MIN(chunk.values - chunk.nulls, UINT64_C(1) << 40);
    }
    file->forecast.held_bytes += footer->groups[group].rows * sizeof(struct indexed_row);
    return 0;
}

static int add_part(const struct source *source, struct file_survey *file, uint32_t rows,
                    struct error *err)
{
    uint64_t length = source->windows.length;
    uint64_t samples = !length ? rows : file->tokens ? (file->tokens - 1) / length : 0;
    file->tokens = 0;
    if (samples > UINT32_MAX)
        return fail(err, EFBIG, "a row group has more than %u windows, which is the limit",
                    UINT32_MAX);
    if (!ARRAY_RESERVE(file->parts, file->part_capacity, file->part_count + 1))
        return fail_memory(err);
    if (samples)
        file->parts[file->part_count++] = (struct part){ { file->rows, rows }, (uint32_t)samples };
    file->rows += rows;
    return 0;
}

static int cut_into_parts(const struct parquet_rows *rows, const ptrdiff_t *columns,
                          struct file_survey *file, struct error *err)
{
    const struct parquet_table *table = rows->source->state;
    const struct parquet_footer *footer = &rows->footer;
    uint64_t least_rows = divide_up(footer->rows, MAX(MOST_PARTS / table->file_count, 1U));
    uint64_t least_tokens = (uint64_t)LEAST_WINDOWS * rows->source->windows.length;
    uint64_t part_start = 0;
    uint32_t part_rows = 0;
    for (size_t group = 0; group < footer->group_count; group++) {
        TRY(weigh_group(footer, group, columns, table->wanted.count, file, err));
        part_rows += footer->groups[group].rows;
        if (group + 1 < footer->group_count &&
            (part_rows < least_rows || file->tokens < least_tokens ||
             file->bytes - part_start < PART_TO_FOOTER * footer->length))
            continue;
        TRY(add_part(rows->source, file, part_rows, err));
        part_rows = 0;
        part_start = file->bytes;
    }
    file->row_groups = (uint32_t)footer->group_count;
    return 0;
}

static int check_labels(const struct parquet_rows *rows, size_t wanted, struct error *err)
{
    const struct parquet_table *table = rows->source->state;
    const struct strings *first = &table->traits[wanted].labels;
    AUTO_STRINGS struct strings labels = { 0 };
    if (!first->count)
        return 0;
    json_auto_t *features = features_parse(&rows->footer);
    if (!features_labels(features, table->wanted.items[wanted], &labels))
        return fail_memory(err);
    bool same = labels.count == first->count;
    for (size_t i = 0; same && i < labels.count; i++)
        same = !strcmp(labels.items[i], first->items[i]);
    /* Tools other than `datasets` drop the names, and leave the numbers as they were. */
    if (same || !labels.count)
        return 0;
    return fail(
        err, EBADMSG,
        "column \"%s\" has other ClassLabel names than in %.300s, so its numbers mean other "
        "classes; cast the files to one ClassLabel",
        table->wanted.items[wanted], rows->source->set.paths.items[table->first_file]);
}

static int survey_footer(const struct survey *survey, const struct parquet_rows *rows,
                         struct error *err)
{
    const struct strings *paths = &survey->source->set.paths;
    struct parquet_table *table = survey->source->state;
    ptrdiff_t columns[MAX_WANTED] = { 0 };
    table->files[rows->file].rows = rows->footer.rows;
    table->files[rows->file].footer_checksum = parquet_rows_checksum(rows);
    for (size_t i = 0; rows->footer.rows && i < table->wanted.count; i++) {
        struct column_match match;
        int found = parquet_match_column(&rows->footer.schema, paths->items[rows->file],
                                         table->wanted.items[i], &match, err);
        TRY(found);
        if (!found && table->traits[i].required)
            return fail(err, EBADMSG,
                        "it has no column \"%s\", unlike %.300s; leave the file out, or give the "
                        "field a \"default\"",
                        table->wanted.items[i], paths->items[table->first_file]);
        if (survey->source->windows.length &&
            (match.values < 0 || !parquet_holds_tokens(&rows->footer.schema.columns[match.values])))
            return fail(err, EBADMSG,
                        "column \"%s\" doesn't hold lists of whole numbers, as tokens are",
                        table->wanted.items[i]);
        TRY(check_labels(rows, i, err));
        columns[i] = match.values;
    }
    return cut_into_parts(rows, columns, &survey->files[rows->file], err);
}

static int survey_file(void *argument, size_t file, struct error *err)
{
    const struct survey *survey = argument;
    const struct fileset *set = &survey->source->set;
    struct parquet_rows rows;
    int result = parquet_rows_open(&rows, survey->source,
                                   &(struct input_context){ .set = set, .impatient = true },
                                   (uint32_t)file, err);
    if (result == 0)
        result = survey_footer(survey, &rows, err);
    parquet_rows_close(&rows);
    return result < 0 ? fileset_blame(set, (uint32_t)file, err) : 0;
}

/* Saved loader states hold the fingerprint, so how it is made can never change. */
static int add_up(const struct survey *survey, struct index_forecast *forecast, struct error *err)
{
    struct source *source = survey->source;
    struct parquet_table *table = source->state;
    size_t capacity = 0, span_capacity = 0;
    for (uint32_t i = 0; i < table->file_count; i++) {
        const struct file_survey *file = &survey->files[i];
        if (!ARRAY_RESERVE(source->parts, capacity, source->part_count + file->part_count) ||
            !ARRAY_RESERVE(table->spans, span_capacity, source->part_count + file->part_count))
            return fail_memory(err);
        source->files[i].first_sample = source->samples;
        for (size_t part = 0; part < file->part_count; part++) {
            table->spans[source->part_count] = file->parts[part].span;
            source->parts[source->part_count++] =
                (struct source_part){ i, file->parts[part].samples, source->samples };
            source->samples += file->parts[part].samples;
        }
        table->row_groups += file->row_groups;
        source->total_bytes += file->bytes;
        source->fingerprint = random_key(random_key(source->fingerprint, table->files[i].rows),
                                         table->files[i].footer_checksum);
        forecast->held_bytes += file->forecast.held_bytes;
        forecast->packed_bytes += file->forecast.packed_bytes;
    }
    return source->samples ? 0
                           : fail(err, EINVAL,
                                  "%s: its tokens don't fill one window; lower \"sequence_length\"",
                                  source->set.paths.items[0]);
}

int parquet_survey(struct source *source, struct index_forecast *forecast, struct error *err)
{
    size_t count = source->set.paths.count;
    AUTO_FREE struct file_survey *files = calloc(count, sizeof *files);
    if (!files)
        return fail_memory(err);
    struct survey survey = { source, files };
    int result = parallel_each(count, parquet_file_threads(source), survey_file, &survey, err);
    if (result == 0)
        result = add_up(&survey, forecast, err);
    for (size_t i = 0; i < count; i++)
        free(files[i].parts);
    return result;
}
