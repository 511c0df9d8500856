/* A row's cells, one after another, as records and indexes hold them. A cell has its value, or its
 * place among the bytes that are read for the row. Reading checks every bound, since saved indexes
 * come from disk. */
#pragma once
#include "io/format/parquet/file/cursor.h"
#include "io/format/parquet/file/thrift.h"

struct stored_cell {
    struct parquet_cell cell; /* strings have the type of their column: text or bytes */
    bool is_location;         /* the string names the file that has the value */
};

/* An upper bound of what cell_write takes. */
size_t cell_room(const struct stored_cell *stored);
/* Returns the end of what it wrote. */
uint8_t *cell_write(uint8_t *out, const struct stored_cell *stored);
uint8_t *cell_write_number(uint8_t *out, uint64_t number);
/* Passes over `skip` cells and reads the next. A single number is unpacked into `number`. */
bool cell_read(struct thrift *in, size_t skip, struct stored_cell *stored, uint64_t *number);
