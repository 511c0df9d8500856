/* Reads the wanted columns of one of a source's files, row after row. It belongs to one thread, and
 * must not move. Messages don't name the file. */
#pragma once
#include "io/format/parquet/cells.h"
#include "io/format/parquet/table.h"

/* Where a file has what a name in `from` stands for. Columns are -1 where there is none. */
struct column_match {
    ptrdiff_t values;
    ptrdiff_t paths; /* of Hugging Face's {bytes, path}, for rows without bytes */
    const char *partition;
    size_t partition_bytes;
};

struct parquet_rows {
    const struct source *source;
    struct input *input, ranges;
    uint32_t file;
    struct parquet_footer footer;

    size_t count;
    struct wanted_column {
        struct parquet_cursor *values, *paths;
        uint8_t type;
        char *constant; /* from the file's folder */
    } columns[MAX_WANTED];
    struct stored_cell cells[MAX_WANTED]; /* of the latest row */
};

/* Reads the footer. Call parquet_rows_close afterwards, whatever the result. */
int parquet_rows_open(struct parquet_rows *rows, const struct source *source,
                      const struct input_context *context, uint32_t file, struct error *err);
uint32_t parquet_rows_checksum(const struct parquet_rows *rows);
/* Starts at `row`, which begins a row group, if the file is still the one that was surveyed. */
int parquet_rows_start(struct parquet_rows *rows, uint32_t row, bool locating, struct error *err);
int parquet_rows_next(struct parquet_rows *rows, struct error *err);
/* An upper bound of what parquet_rows_write takes. */
size_t parquet_rows_room(const struct parquet_rows *rows);
uint8_t *parquet_rows_write(const struct parquet_rows *rows, uint8_t *out);
void parquet_rows_close(struct parquet_rows *rows);

/* Returns 1 if the file has something of that name, else 0. */
int parquet_match_column(const struct parquet_schema *schema, const char *path, const char *name,
                         struct column_match *match, struct error *err);
/* Undoes the escapes of a partition's value. It leaves `*text` null for a null. */
int parquet_partition_text(const struct column_match *match, char **text, struct error *err);
