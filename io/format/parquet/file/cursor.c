/* Each stored entry has two levels. The repetition level says which list it goes on with, 0 being
 * a new row. The definition level says how far down the schema it gets before a null or an empty
 * list. */
#include "io/format/parquet/file/cursor.h"

#include <math.h>

#include "base/bytes.h"
#include "base/invariant.h"
#include "base/text.h"
#include "io/format/parquet/file/decoder.h"

#define UNSET UINT32_MAX

struct parquet_cursor {
    const struct parquet_footer *footer;
    const struct parquet_column *column;
    size_t next_group;
    uint32_t rows_left;  /* in the group */
    uint64_t chunk_left; /* entries in pages that haven't been read */
    uint32_t page_left;  /* entries whose levels haven't been decoded */
    struct parquet_decoder decoder;

    struct hybrid repetition_runs, definition_runs;
    uint32_t repetitions[PARQUET_BATCH], definitions[PARQUET_BATCH];
    size_t at, count; /* in those */

    uint8_t *bytes; /* the cell that is being put together */
    size_t length, capacity, values;
};

const char *cell_state_text(enum cell_state state)
{
    static const char *const texts[CELL_STATES] = {
        [CELL_PRESENT] = "has a value",
        [CELL_NULL] = "is null",
        [CELL_INNER_NULL] = "has a null inside a list",
        [CELL_UNEVEN] = "has lists of different lengths, which make no array",
        [CELL_SEVERAL_BINARIES] = "has a list of several binary values, and a field takes one",
        [CELL_SEVERAL_LINES] = "has a list of strings with line breaks, so not one to a line",
        [CELL_NESTED_STRINGS] = "has lists of lists of strings, which no field can take",
    };
    return texts[state];
}

int parquet_cursor_new(const struct parquet_footer *footer, size_t column, size_t group,
                       bool locating, struct parquet_cursor **out, struct error *err)
{
    struct parquet_cursor *cursor = calloc(1, sizeof *cursor);
    if (!cursor)
        return fail_memory(err);
    cursor->footer = footer;
    cursor->column = &footer->schema.columns[column];
    cursor->next_group = group;
    cursor->decoder.pages = (struct parquet_pages){
        .input = &footer->input,
        .column = cursor->column,
        .locating = locating && !parquet_holds_numbers(cursor->column),
    };
    *out = cursor;
    return 0;
}

void parquet_cursor_free(struct parquet_cursor *cursor)
{
    if (!cursor)
        return;
    parquet_decoder_free(&cursor->decoder);
    free(cursor->bytes);
    free(cursor);
}

static int refuse_levels(struct error *err)
{
    return parquet_refuse_page("its nulls and lists are damaged, or don't fit its rows", err);
}

static int start_group(struct parquet_cursor *cursor, struct error *err)
{
    const struct parquet_footer *footer = cursor->footer;
    struct parquet_chunk chunk;
    ASSERT(cursor->next_group < footer->group_count);
    size_t group = cursor->next_group++;
    TRY(parquet_footer_chunk(footer, group, (size_t)(cursor->column - footer->schema.columns),
                             &chunk, err));
    TRY(parquet_check_codec(chunk.codec, err));
    parquet_decoder_start(&cursor->decoder, &chunk);
    cursor->rows_left = footer->groups[group].rows;
    cursor->chunk_left = chunk.values;
    return 0;
}

static struct hybrid runs_of(struct parquet_levels levels, unsigned highest)
{
    return highest ? hybrid_on(levels.bytes, levels.length, 32U - (unsigned)__builtin_clz(highest))
                   : (struct hybrid){ .left = UINT64_MAX };
}

static bool take_levels(struct hybrid *runs, uint32_t *levels, size_t count, unsigned limit)
{
    uint32_t highest = 0;
    hybrid_take(runs, levels, count);
    for (size_t i = 0; i < count; i++)
        highest = MAX(highest, levels[i]);
    return !runs->in.failed && highest <= limit;
}

/* Returns 1 if there is an entry at `cursor->at`, or 0 at the chunk's end. */
static int peek(struct parquet_cursor *cursor, struct error *err)
{
    const struct parquet_column *column = cursor->column;
    const struct parquet_page *page = &cursor->decoder.page;
    if (cursor->at < cursor->count)
        return 1;
    while (!cursor->page_left) {
        if (!cursor->chunk_left)
            return 0;
        TRY(parquet_decoder_next_page(&cursor->decoder, err));
        if (page->count > cursor->chunk_left)
            return refuse_levels(err);
        cursor->chunk_left -= cursor->page_left = page->count;
        cursor->repetition_runs = runs_of(page->repetitions, column->depth);
        cursor->definition_runs = runs_of(page->definitions, column->present_level);
    }
    cursor->at = 0;
    cursor->count = MIN(cursor->page_left, (uint32_t)PARQUET_BATCH);
    cursor->page_left -= (uint32_t)cursor->count;
    return take_levels(&cursor->repetition_runs, cursor->repetitions, cursor->count,
                       column->depth) &&
                   take_levels(&cursor->definition_runs, cursor->definitions, cursor->count,
                               column->present_level)
               ? 1
               : refuse_levels(err);
}

static int extend(struct parquet_cursor *cursor, size_t more, uint8_t **room, struct error *err)
{
    if (more > PARQUET_MAX_CELL_BYTES - cursor->length) {
        error_set(err, EFBIG, "a row has more than %s in it, which is the limit",
                  text_size(PARQUET_MAX_CELL_BYTES).text);
        return -EFBIG;
    }
    if (!ARRAY_RESERVE(cursor->bytes, cursor->capacity, cursor->length + more + 1))
        return fail_memory(err);
    *room = cursor->bytes + cursor->length;
    cursor->length += more;
    return 0;
}

static double scaled(const struct parquet_column *column, long double digits)
{
    return (double)(digits / powl(10, column->scale));
}

static int add_numbers(struct parquet_cursor *cursor, size_t count, struct error *err)
{
    const struct parquet_column *column = cursor->column;
    size_t each = element_traits[column->element].bytes;
    uint8_t *room, stored[PARQUET_BATCH * sizeof(int64_t)];
    TRY(extend(cursor, count * each, &room, err));
    if (!column->decimal && each == column->width)
        return parquet_decode_numbers(&cursor->decoder, count, room, err);
    TRY(parquet_decode_numbers(&cursor->decoder, count, stored, err));
    if (column->decimal) {
        for (size_t i = 0; i < count; i++) {
            double real = scaled(column, column->width == 4 ? (int32_t)load_u32(stored + 4 * i)
                                                            : (int64_t)load_u64(stored + 8 * i));
            memcpy(room + i * each, &real, sizeof real);
        }
        return 0;
    }
    /* Small integers are stored in four bytes. */
    for (size_t i = 0; each == 1 && i < count; i++)
        room[i] = stored[4 * i];
    for (size_t i = 0; each == 2 && i < count; i++)
        memcpy(room + 2 * i, stored + 4 * i, 2);
    return 0;
}

/* A half float, a decimal of any length, or the old time stamp of a Julian day and nanoseconds. */
static void convert_string(const struct parquet_column *column, const uint8_t *bytes, size_t length,
                           uint8_t *out)
{
    enum { JULIAN_1970 = 2440588, DAY_SECONDS = 86400 };
    if (column->decimal) {
        long double digits = length && bytes[0] >= 0x80 ? -1 : 0;
        for (size_t i = 0; i < length; i++)
            digits = 256 * digits + bytes[i];
        double real = scaled(column, digits);
        memcpy(out, &real, sizeof real);
    } else if (column->stored == PARQUET_INT96) {
        uint64_t days = (uint64_t)load_u32(bytes + 8) - JULIAN_1970;
        uint64_t nanoseconds = days * DAY_SECONDS * SECOND + load_u64(bytes);
        memcpy(out, &nanoseconds, sizeof nanoseconds);
    } else {
        memcpy(out, bytes, 2);
    }
}

static bool is_worth_placing(const struct parquet_place *place, size_t length)
{
    return length >= LEAST_PLACED_BYTES &&
           place->unpacked_bytes / length <
               (place->codec == PARQUET_SNAPPY_RUN ? SNAPPY_SURPLUS : OTHER_SURPLUS);
}

static int add_string(struct parquet_cursor *cursor, struct parquet_cell *cell, struct error *err)
{
    const struct parquet_column *column = cursor->column;
    struct parquet_pages *pages = &cursor->decoder.pages;
    struct parquet_string string;
    uint8_t *room;
    TRY(parquet_decode_string(&cursor->decoder, &string, err));
    cell->placed = false;
    if (pages->locating && string.page && !cursor->values) {
        cell->place = parquet_page_place(string.page, string.at, string.length);
        cell->placed = is_worth_placing(&cell->place, string.length);
    }
    /* In a list, only the next entry tells whether this string is the whole cell. */
    if (cell->placed && !column->depth) {
        cell->value = value_of_bytes(NULL, string.length);
        return 0;
    }
    if (string.page)
        TRY(parquet_page_bytes(pages, string.page, string.at, string.length, &string.bytes, err));
    if (parquet_holds_numbers(column)) {
        TRY(extend(cursor, element_traits[column->element].bytes, &room, err));
        convert_string(column, string.bytes, string.length, room);
    } else if (!column->depth) {
        cell->value = value_of_bytes(string.bytes, string.length);
    } else {
        TRY(extend(cursor, string.length + (cursor->values > 0), &room, err));
        if (cursor->values)
            *room++ = '\n';
        memcpy(room, string.bytes, string.length);
    }
    return 0;
}

/* Takes `count` entries that all have a value. */
static int add_values(struct parquet_cursor *cursor, size_t count, struct parquet_cell *cell,
                      struct error *err)
{
    cursor->at += count;
    if (!parquet_stores_strings(cursor->column)) {
        cursor->values += count;
        return add_numbers(cursor, count, err);
    }
    for (; count; count--, cursor->values++)
        TRY(add_string(cursor, cell, err));
    return 0;
}

/* The lists of a row that are open, and their lengths so far. */
struct nesting {
    unsigned open;
    uint32_t lengths[MAX_DIMENSIONS];
};

static void close_lists(struct nesting *nesting, unsigned keep, struct parquet_cell *cell)
{
    while (nesting->open > keep) {
        uint32_t *side = &cell->value.form.shape[--nesting->open];
        if (*side != UNSET && *side != nesting->lengths[nesting->open] &&
            cell->state == CELL_PRESENT)
            cell->state = CELL_UNEVEN;
        *side = nesting->lengths[nesting->open];
    }
}

/* Opens the lists that an entry begins. Returns whether it has a value. */
static bool open_lists(const struct parquet_column *column, struct nesting *nesting,
                       unsigned definition, struct parquet_cell *cell)
{
    while (nesting->open < column->depth &&
           definition + 1 >= column->element_level[nesting->open]) {
        bool empty = definition < column->element_level[nesting->open];
        nesting->lengths[nesting->open++] = !empty;
        if (empty)
            return false;
    }
    if (definition < column->present_level)
        cell->state = nesting->open ? CELL_INNER_NULL : CELL_NULL;
    return definition == column->present_level;
}

/* How many entries after the present one only lengthen the innermost list by a value. */
static size_t count_followers(const struct parquet_cursor *cursor)
{
    const struct parquet_column *column = cursor->column;
    size_t end = cursor->at + 1;
    while (end < cursor->count && cursor->repetitions[end] == column->depth &&
           cursor->definitions[end] == column->present_level)
        end++;
    return end - cursor->at - 1;
}

static int read_lists(struct parquet_cursor *cursor, struct parquet_cell *cell, struct error *err)
{
    const struct parquet_column *column = cursor->column;
    struct nesting nesting = { 0 };
    uint32_t *shape = cell->value.form.shape;
    size_t entries = 0;
    for (unsigned i = 0; i < column->depth; i++)
        shape[i] = UNSET;
    int more = 1;
    for (; more > 0 && !(entries && !cursor->repetitions[cursor->at]); more = peek(cursor, err)) {
        unsigned repetition = cursor->repetitions[cursor->at];
        unsigned definition = cursor->definitions[cursor->at];
        if (repetition > nesting.open ||
            (repetition && (!nesting.lengths[repetition - 1] ||
                            definition < column->element_level[repetition - 1])))
            return refuse_levels(err);
        close_lists(&nesting, repetition, cell);
        if (repetition)
            nesting.lengths[repetition - 1]++;
        if (open_lists(column, &nesting, definition, cell)) {
            size_t followers = count_followers(cursor);
            nesting.lengths[column->depth - 1] += (uint32_t)followers;
            entries += followers;
            TRY(add_values(cursor, 1 + followers, cell, err));
        } else {
            cursor->at++;
        }
        if (++entries > PARQUET_MAX_CELL_VALUES)
            return fail(err, EFBIG, "a row has more than %d values in it, which is the limit",
                        PARQUET_MAX_CELL_VALUES);
    }
    close_lists(&nesting, 0, cell);
    for (unsigned i = 0; i < column->depth; i++)
        shape[i] = shape[i] == UNSET ? 0 : shape[i];
    return more;
}

static enum cell_state judge_strings(const struct parquet_cursor *cursor)
{
    size_t breaks = 0;
    if (cursor->values < 2)
        return CELL_PRESENT;
    if (cursor->column->element != ELEMENT_TEXT)
        return CELL_SEVERAL_BINARIES;
    if (cursor->column->depth > 1)
        return CELL_NESTED_STRINGS;
    for (size_t i = 0; i < cursor->length; i++)
        breaks += cursor->bytes[i] == '\n';
    return breaks < cursor->values ? CELL_PRESENT : CELL_SEVERAL_LINES;
}

static int read_cell(struct parquet_cursor *cursor, struct parquet_cell *cell, struct error *err)
{
    const struct parquet_column *column = cursor->column;
    if (!cursor->rows_left)
        TRY(start_group(cursor, err));
    int found = peek(cursor, err);
    TRY(found ? found : refuse_levels(err));
    *cell = (struct parquet_cell){ .state = CELL_PRESENT };
    cursor->length = cursor->values = 0;
    if (column->depth) {
        TRY(read_lists(cursor, cell, err));
    } else if (cursor->definitions[cursor->at] == column->present_level) {
        TRY(add_values(cursor, 1, cell, err));
    } else {
        cursor->at++;
        cell->state = CELL_NULL;
    }
    const uint8_t *bytes = cursor->length ? cursor->bytes : (const uint8_t *)"";
    if (parquet_holds_numbers(column)) {
        cell->value.bytes = bytes;
        cell->value.length = cursor->length;
        cell->value.form.type = column->element;
        cell->value.form.dimensions = column->depth;
    } else if (column->depth) {
        cell->value = value_of_bytes(bytes, cursor->length);
        cell->value.is_list = true;
        cell->state = cell->state == CELL_PRESENT ? judge_strings(cursor) : cell->state;
    }
    cell->placed &= cell->state == CELL_PRESENT;
    bool surplus = cursor->at < cursor->count || cursor->page_left || cursor->chunk_left;
    return !--cursor->rows_left && surplus ? refuse_levels(err) : 0;
}

int parquet_cursor_next(struct parquet_cursor *cursor, struct parquet_cell *cell, struct error *err)
{
    int result = read_cell(cursor, cell, err);
    if (result == -EBADMSG && cursor->decoder.pages.page_offset)
        return fail(err, EBADMSG, "column \"%.200s\", near byte %ju: %s", cursor->column->name,
                    (uintmax_t)cursor->decoder.pages.page_offset, err->message);
    if (result == -EBADMSG || result == -ENOTSUP || result == -EFBIG)
        return fail(err, -result, "column \"%.200s\": %s", cursor->column->name, err->message);
    return result;
}
