/* The cells of a table, in memory. One thread adds them, and afterwards any may read. */
#pragma once
#include "base/error.h"
#include "io/sample/class_names.h"

enum { MAX_COLUMNS = 4096 };
#define MAX_TABLE_BYTES (4096 * MIB)

enum cell_kind { CELL_END, CELL_TEXT, CELL_JSON };

struct cell {
    unsigned column;
    enum cell_kind kind;
    struct span_of_text text; /* a null byte follows it */
};

/* Zeroed, it is empty. A row has only the cells that were added, so a sparse table stays small. */
struct cells {
    struct class_names columns;
    uint8_t *bytes;
    size_t length, capacity;
    size_t *rows; /* where each starts */
    size_t row_count, row_capacity, row_start;
};

/* Returns the column's place, and adds it if it is new. */
int cells_column(struct cells *cells, struct span_of_text name, struct error *err);
int cells_add(struct cells *cells, struct cell cell, struct error *err);
/* Makes a row of the cells that were added since the last. */
int cells_end_row(struct cells *cells, struct error *err);
void cells_free(struct cells *cells);

/* Gives the cell at `*at`, which starts as `rows[row]`, and moves on. False at the row's end. */
bool cells_next(const struct cells *cells, size_t *at, struct cell *cell);
/* A cell that the row lacks is empty, and of the kind CELL_END. */
struct cell cells_get(const struct cells *cells, size_t row, unsigned column);
/* The place of a column, or -1. */
int cells_find(const struct cells *cells, const char *name);
