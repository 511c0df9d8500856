/* With `sequence_length`, a column of token lists is cut into windows. The rows of a part are
 * joined, each being a document. A record is a byte with the tokens' type, the window and the token
 * after it, and the place in the window of each row's start. */
#include "base/bytes.h"
#include "io/format/documents/positions.h"
#include "io/format/parquet/parquet.h"
#include "io/format/parquet/rows.h"

struct cutting {
    struct parquet_rows rows;
    uint32_t rows_left;
    size_t taken, count; /* of the present row's tokens */
    bool carries;        /* the last window's extra token begins this one */
    uint8_t carried[sizeof(int64_t)];
    uint32_t *starts;
    size_t start_capacity;
};

static int open_part(struct splitter *splitter, const struct input_context *context,
                     struct error *err)
{
    struct cutting *cutting = splitter->state;
    const struct parquet_table *table = splitter->source->state;
    const struct row_span *span = &table->spans[splitter->shard];
    cutting->rows_left = span->rows;
    TRY(parquet_rows_open(&cutting->rows, splitter->source, context, splitter->file, err));
    return parquet_rows_start(&cutting->rows, span->first, false, err);
}

/* Returns 1 if the present row has tokens left, or 0 at the part's end. */
static int find_tokens(struct cutting *cutting, struct error *err)
{
    const struct parquet_table *table = cutting->rows.source->state;
    const struct parquet_cell *cell = &cutting->rows.cells[0].cell;
    while (cutting->taken == cutting->count) {
        if (!cutting->rows_left)
            return 0;
        cutting->rows_left--;
        TRY(parquet_rows_next(&cutting->rows, err));
        if (cell->state != CELL_PRESENT && cell->state != CELL_NULL)
            return fail(err, EBADMSG, "column \"%s\" %s, so it can't be cut into windows",
                        table->wanted.items[0], cell_state_text(cell->state));
        cutting->taken = 0;
        cutting->count = cell->state == CELL_PRESENT ? value_count(&cell->value) : 0;
    }
    return 1;
}

static int next_window(struct splitter *splitter, struct record **out, struct error *err)
{
    struct cutting *cutting = splitter->state;
    const struct value *row = &cutting->rows.cells[0].cell.value;
    enum element_type type = cutting->rows.columns[0].type;
    size_t each = element_traits[type].bytes, wanted = splitter->source->windows.length + (size_t)1;
    struct record *record = NULL;
    if (splitter->records == splitter->source->parts[splitter->shard].samples)
        return 0;
    if (!ARRAY_RESERVE(cutting->starts, cutting->start_capacity, wanted) ||
        !record_extend(&record, 1 + wanted * each))
        return fail_memory(err);
    uint8_t *tokens = record->bytes + 1;
    size_t filled = cutting->carries, starts = 0;
    record->bytes[0] = (uint8_t)type;
    memcpy(tokens, cutting->carried, each);
    int found = 1;
    while (filled < wanted && (found = find_tokens(cutting, err)) > 0) {
        size_t now = MIN(wanted - filled, cutting->count - cutting->taken);
        if (!cutting->taken)
            cutting->starts[starts++] = (uint32_t)filled;
        memcpy(tokens + filled * each, row->bytes + cutting->taken * each, now * each);
        filled += now;
        cutting->taken += now;
    }
    if (found > 0) {
        cutting->carries = true;
        memcpy(cutting->carried, tokens + (wanted - 1) * each, each);
        if (record_extend(&record, starts * sizeof *cutting->starts))
            memcpy(record->bytes + 1 + wanted * each, cutting->starts,
                   starts * sizeof *cutting->starts);
        else
            found = fail_memory(err);
    } else {
        record->length = 0;
    }
    if (out && found >= 0)
        *out = record;
    else
        record_release(&record);
    return found < 0 ? found : 1;
}

static void close_part(struct splitter *splitter)
{
    struct cutting *cutting = splitter->state;
    parquet_rows_close(&cutting->rows);
    free(cutting->starts);
}

static int open_window(struct sample *sample, struct error *err)
{
    const struct parquet_table *table = sample->source->state;
    if (sample->raw.length)
        return 0;
    return fail(err, EBADMSG,
                "column \"%s\" has no tokens left for a row group's last window, as the footer "
                "counts empty rows as tokens; nothing is lost, and removing those rows ends this",
                table->wanted.items[0]);
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    (void)field;
    const struct parquet_table *table = sample->source->state;
    const struct token_windows *windows = &sample->source->windows;
    enum element_type type = sample->raw.bytes[0];
    size_t each = element_traits[type].bytes;
    bool target = !strcmp(name, "target");
    struct value tokens =
        value_of_numbers(sample->raw.bytes + 1 + (target ? each : 0), type, windows->length);
    *value = tokens;
    if (strcmp(name, POSITION_NAME) != 0)
        return target || !strcmp(name, "input") || !strcmp(name, table->wanted.items[0]);
    if (table->documents.by_token)
        return positions_after(sample, &tokens, table->documents.end_token, value, err);
    int64_t *positions = positions_new(sample, windows->length, value);
    if (!positions)
        return fail_memory(err);
    for (size_t at = 1 + tokens.length + each; at < sample->raw.length; at += sizeof(uint32_t))
        if (load_u32(sample->raw.bytes + at) < windows->length)
            positions[load_u32(sample->raw.bytes + at)] = 0;
    positions_count(positions, windows->length);
    return 1;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    const struct parquet_table *table = sample->source->state;
    return strings_add(names, "input") && strings_add(names, "target") &&
           (!table->documents.given || strings_add(names, POSITION_NAME));
}

/* Not in the table of formats: indexing puts it in the place of the row for Parquet. */
const struct format parquet_windows_format = {
    .id = FORMAT_PARQUET,
    .split = &(const struct split){ sizeof(struct cutting), open_part, next_window, close_part },
    .free_state = parquet_free_table,
    .sample = { open_window, find, list_names, NULL },
    .chooses_fields = true,
    .widens_arrays = true,
    .describe = parquet_describe,
};
