/* A cursor gives one column's cells, row after row. It belongs to one thread, and reads only that
 * column's pages. Messages name the column but not the file. */
#pragma once
#include "io/format/parquet/file/page.h"

#define PARQUET_MAX_CELL_BYTES (1024 * MIB)
enum { PARQUET_MAX_CELL_VALUES = 1 << 26 };

/* A smaller value is worth its memory, as it saves a read. */
enum { LEAST_PLACED_BYTES = 128 };
/* How many times its own size may be unpacked to get one value. Snappy is the quickest to undo. */
enum { SNAPPY_SURPLUS = 128, OTHER_SURPLUS = 32 };

/* All but the first two are sound Parquet that no field can take. Saved indexes hold the numbers.
 */
enum cell_state {
    CELL_PRESENT,
    CELL_NULL,
    CELL_INNER_NULL,
    CELL_UNEVEN,
    CELL_SEVERAL_BINARIES,
    CELL_SEVERAL_LINES,
    CELL_NESTED_STRINGS,
    CELL_STATES,
};

struct parquet_cell {
    enum cell_state state;
    /* Numbers have one dimension for each list that they lie in. A list of strings comes as bytes,
     * one to a line. It stays until the cursor moves. */
    struct value value;
    /* Only from a locating cursor. The value then has its length, and perhaps no bytes. */
    bool placed;
    struct parquet_place place;
};

struct parquet_cursor;

/* It starts at the first row of `group`. A locating cursor says where large strings lie, if they
 * are cheap to read by themselves, and doesn't fetch those. The footer must outlive the cursor. */
int parquet_cursor_new(const struct parquet_footer *footer, size_t column, size_t group,
                       bool locating, struct parquet_cursor **out, struct error *err);
/* The file must have another row. */
int parquet_cursor_next(struct parquet_cursor *cursor, struct parquet_cell *cell,
                        struct error *err);
void parquet_cursor_free(struct parquet_cursor *cursor);

/* Completes "its column ...". */
const char *cell_state_text(enum cell_state state);
