#include "io/format/files/cells.h"

#include "base/bytes.h"
#include "base/text.h"
#include "io/sample/record.h"

/* A cell is its kind, its column in two bytes, its length in four, and its text with a null. */
enum { HEADER_BYTES = 7 };

int cells_column(struct cells *cells, struct span_of_text name, struct error *err)
{
    if (!class_names_add(&cells->columns, name))
        return fail_memory(err);
    if (cells->columns.names.count > MAX_COLUMNS)
        return fail(err, EFBIG, "more than the %d columns that a table may have", MAX_COLUMNS);
    int column = (int)class_names_find(&cells->columns, name);
    return column < 0 ? fail(err, EBADMSG, "a column's name has a null byte") : column;
}

static int reserve(struct cells *cells, size_t bytes, struct error *err)
{
    if (cells->length + bytes > MAX_TABLE_BYTES || bytes > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG, "a table is held in memory, and may have %s; save it as Parquet",
                    text_size(MAX_TABLE_BYTES).text);
    return ARRAY_RESERVE(cells->bytes, cells->capacity, cells->length + bytes) ? 0
                                                                               : fail_memory(err);
}

int cells_add(struct cells *cells, struct cell cell, struct error *err)
{
    TRY(reserve(cells, HEADER_BYTES + cell.text.length + 1, err));
    uint8_t *out = cells->bytes + cells->length;
    *out++ = (uint8_t)cell.kind;
    out = mempcpy(out, &(uint16_t){ (uint16_t)cell.column }, 2);
    out = mempcpy(out, &(uint32_t){ (uint32_t)cell.text.length }, 4);
    *(uint8_t *)mempcpy(out, cell.text.at, cell.text.length) = '\0';
    cells->length += HEADER_BYTES + cell.text.length + 1;
    return 0;
}

int cells_end_row(struct cells *cells, struct error *err)
{
    TRY(reserve(cells, 1, err));
    if (!ARRAY_RESERVE(cells->rows, cells->row_capacity, cells->row_count + 1))
        return fail_memory(err);
    cells->bytes[cells->length++] = CELL_END;
    cells->rows[cells->row_count++] = cells->row_start;
    cells->row_start = cells->length;
    return 0;
}

void cells_free(struct cells *cells)
{
    strings_free(&cells->columns.names);
    map_free(&cells->columns.numbers);
    free(cells->bytes);
    free(cells->rows);
    *cells = (struct cells){ 0 };
}

bool cells_next(const struct cells *cells, size_t *at, struct cell *cell)
{
    const uint8_t *header = cells->bytes + *at;
    if (*header == CELL_END)
        return false;
    *cell = (struct cell){ load_u16(header + 1),
                           *header,
                           { (const char *)header + HEADER_BYTES, load_u32(header + 3) } };
    *at += HEADER_BYTES + cell->text.length + 1;
    return true;
}

struct cell cells_get(const struct cells *cells, size_t row, unsigned column)
{
    struct cell cell;
    for (size_t at = cells->rows[row]; cells_next(cells, &at, &cell);)
        if (cell.column == column)
            return cell;
    return (struct cell){ column, CELL_END, { "", 0 } };
}

int cells_find(const struct cells *cells, const char *name)
{
    return (int)class_names_find(&cells->columns, (struct span_of_text){ name, strlen(name) });
}
