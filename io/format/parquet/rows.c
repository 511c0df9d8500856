#include "io/format/parquet/rows.h"

#include "base/crc32c.h"
#include "base/location.h"
#include "base/text.h"
#include "io/storage/remote/url.h"
#include "io/storage/storage.h"

#define LOCAL_AHEAD_BYTES (256 * KIB)
#define REMOTE_AHEAD_BYTES (8 * MIB)

static int read_range(void *context, uint64_t offset, size_t length, uint8_t *out,
                      struct error *err)
{
    struct input *input = context;
    input->offset = offset;
    for (ssize_t got; length; out += got, length -= (size_t)got)
        if ((got = input_read(input, out, length, err)) <= 0)
            return got ? (int)got : fail(err, EBADMSG, "it refers to bytes beyond its end");
    return 0;
}

/* A server's usual input fetches ahead, which here would be other columns. */
static ssize_t read_exactly(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    const struct parquet_rows *rows = CONTAINER_OF(input, struct parquet_rows, ranges);
    TRY(storage_read(&input->context, rows->file, input->offset, length, out, err));
    return (ssize_t)length;
}

int parquet_rows_open(struct parquet_rows *rows, const struct source *source,
                      const struct input_context *context, uint32_t file, struct error *err)
{
    rows->source = source;
    rows->input = NULL;
    rows->footer = (struct parquet_footer){ 0 };
    rows->file = file;
    rows->count = 0;
    bool distant = !location_is_local(source->set.paths.items[file]);
    rows->ranges = (struct input){ .read = read_exactly, .context = *context };
    if (!distant)
        TRY(input_open(context, file, &rows->input, err));
    struct parquet_input input = { read_range, distant ? &rows->ranges : rows->input,
                                   source->set.files[file].size,
                                   distant ? REMOTE_AHEAD_BYTES : LOCAL_AHEAD_BYTES, distant };
    return parquet_footer_read(&rows->footer, &input, err);
}

uint32_t parquet_rows_checksum(const struct parquet_rows *rows)
{
    return crc32c(0, rows->footer.bytes, rows->footer.length);
}

/* Returns the column that is called `name` and then `ending`, -1, or -2 if there are several. */
static ptrdiff_t find_column(const struct parquet_schema *schema, const char *name,
                             const char *ending)
{
    ptrdiff_t found = -1;
    for (size_t i = 0; i < schema->count; i++)
        if (text_begins(schema->columns[i].name, name) &&
            !strcmp(schema->columns[i].name + strlen(name), ending))
            found = found == -1 ? (ptrdiff_t)i : -2;
    return found;
}

int parquet_match_column(const struct parquet_schema *schema, const char *path, const char *name,
                         struct column_match *match, struct error *err)
{
    *match = (struct column_match){ .values = find_column(schema, name, ""), .paths = -1 };
    if (match->values == -1 && (match->values = find_column(schema, name, ".bytes")) >= 0)
        match->paths = find_column(schema, name, ".path");
    if (match->values == -2 || match->paths == -2)
        return fail(err, EBADMSG, "it has several columns called \"%s\"; rename all but one", name);
    if (match->paths >= 0 && schema->columns[match->paths].element != ELEMENT_TEXT)
        match->paths = -1;
    if (match->values < 0)
        match->partition = parquet_partition_value(path, name, &match->partition_bytes);
    return match->values >= 0 || match->partition;
}

int parquet_partition_text(const struct column_match *match, char **text, struct error *err)
{
    *text = NULL;
    if (!match->partition || !match->partition_bytes ||
        text_begins(match->partition, "__HIVE_DEFAULT_PARTITION__/"))
        return 0;
    AUTO_FREE char *escaped = strndup(match->partition, match->partition_bytes);
    *text = escaped ? url_unescape(escaped) : NULL;
    return *text ? 0 : fail_memory(err);
}

int parquet_rows_start(struct parquet_rows *rows, uint32_t row, bool locating, struct error *err)
{
    const struct parquet_table *table = rows->source->state;
    const struct parquet_footer *footer = &rows->footer;
    if (parquet_rows_checksum(rows) != table->files[rows->file].footer_checksum)
        return fail(err, ESTALE,
                    "the file has changed since its rows were counted; create the stream again");
    size_t group = 0;
    for (uint32_t first = 0; first < row && group < footer->group_count;)
        first += footer->groups[group++].rows;
    while (rows->count < table->wanted.count) {
        const char *name = table->wanted.items[rows->count];
        struct wanted_column *column = &rows->columns[rows->count++];
        struct column_match match;
        *column = (struct wanted_column){ .type = ELEMENT_TEXT };
        TRY(parquet_match_column(&footer->schema, rows->source->set.paths.items[rows->file], name,
                                 &match, err));
        TRY(parquet_partition_text(&match, &column->constant, err));
        if (match.values < 0)
            continue;
        column->type = footer->schema.columns[match.values].element;
        TRY(parquet_cursor_new(footer, (size_t)match.values, group, locating, &column->values,
                               err));
        if (match.paths >= 0)
            TRY(parquet_cursor_new(footer, (size_t)match.paths, group, false, &column->paths, err));
    }
    return 0;
}

static int next_cell(const struct wanted_column *column, struct stored_cell *stored,
                     struct error *err)
{
    struct parquet_cell *cell = &stored->cell, path;
    stored->is_location = false;
    if (column->values)
        TRY(parquet_cursor_next(column->values, cell, err));
    else if (column->constant)
        *cell = (struct parquet_cell){ .value = value_of_text(column->constant) };
    else
        *cell = (struct parquet_cell){ .state = CELL_NULL };
    cell->value.form.type = column->type;
    if (!column->paths)
        return 0;
    TRY(parquet_cursor_next(column->paths, &path, err));
    if ((cell->state == CELL_NULL || cell->state == CELL_INNER_NULL) && path.state == CELL_PRESENT)
        *stored = (struct stored_cell){ path, true };
    return 0;
}

int parquet_rows_next(struct parquet_rows *rows, struct error *err)
{
    size_t bytes = 0;
    for (size_t i = 0; i < rows->count; i++) {
        TRY(next_cell(&rows->columns[i], &rows->cells[i], err));
        bytes += rows->cells[i].cell.value.length;
    }
    if (bytes > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG, "a row is larger than the %s that a sample may have; remove it",
                    text_size(MAX_SAMPLE_BYTES).text);
    return 0;
}

size_t parquet_rows_room(const struct parquet_rows *rows)
{
    size_t room = 0;
    for (size_t i = 0; i < rows->count; i++)
        room += cell_room(&rows->cells[i]);
    return room;
}

uint8_t *parquet_rows_write(const struct parquet_rows *rows, uint8_t *out)
{
    for (size_t i = 0; i < rows->count; i++)
        out = cell_write(out, &rows->cells[i]);
    return out;
}

void parquet_rows_close(struct parquet_rows *rows)
{
    for (size_t i = 0; i < rows->count; i++) {
        parquet_cursor_free(rows->columns[i].values);
        parquet_cursor_free(rows->columns[i].paths);
        free(rows->columns[i].constant);
    }
    parquet_footer_free(&rows->footer);
    if (rows->input)
        rows->input->close(rows->input);
}
