/* Finds where each row's large values lie, and keeps its small ones, several files at once. */
#include "base/log.h"
#include "base/parallel.h"
#include "io/format/parquet/rows.h"

struct indexing {
    struct source *source;
    struct progress *progress;
    uint64_t most_bytes;
    atomic_uint_fast64_t bytes;
};

/* One file's index on its way. */
struct scan {
    struct parquet_rows rows;
    struct row_index *index;
    size_t cell_capacity, piece_capacity;
};

/* Pieces are whole blocks, which must not reach past the file's end. Only a footer shorter than a
 * block lets that happen, and then one run from the first value to the last is taken. */
static bool needs_one_run(const struct scan *scan, size_t placed, uint64_t end)
{
    return placed < 2 || round_up(end, PIECE_BLOCK) > scan->rows.footer.input.size;
}

/* Says what to read for the row, and makes its cells' places relative to that. */
static int place_row(struct scan *scan, struct indexed_row *row, struct error *err)
{
    struct row_index *index = scan->index;
    uint64_t start = UINT64_MAX, end = 0, length = 0, value_bytes = 0;
    size_t placed = 0;
    for (size_t i = 0; i < scan->rows.count; i++) {
        const struct parquet_cell *cell = &scan->rows.cells[i].cell;
        value_bytes += cell->value.length;
        if (!cell->placed)
            continue;
        placed++;
        index->sums.placed |= UINT64_C(1) << i;
        start = MIN(start, cell->place.offset);
        end = MAX(end, cell->place.offset + cell->place.packed_bytes);
    }
    bool one_run = needs_one_run(scan, placed, end);
    row->offset = !placed ? 0 : one_run ? start : SCATTERED | index->sums.pieces;
    if (!one_run &&
        !ARRAY_RESERVE(index->pieces, scan->piece_capacity, index->sums.pieces + placed))
        return fail_memory(err);
    for (size_t i = 0; i < scan->rows.count; i++) {
        struct parquet_place *place = &scan->rows.cells[i].cell.place;
        if (!scan->rows.cells[i].cell.placed)
            continue;
        if (one_run) {
            place->offset -= start;
            length = end - start;
            continue;
        }
        uint64_t lead = place->offset % PIECE_BLOCK;
        uint64_t blocks = divide_up(lead + place->packed_bytes, PIECE_BLOCK);
        index->pieces[index->sums.pieces++] =
            (struct index_piece){ place->offset / PIECE_BLOCK, blocks };
        place->offset = length + lead;
        length += blocks * PIECE_BLOCK;
    }
    if (length > MAX_SAMPLE_BYTES)
        return -E2BIG;
    row->length = (uint32_t)length;
    index->sums.total_bytes += MAX(length, value_bytes);
    index->sums.largest_bytes = MAX(index->sums.largest_bytes, MAX(length, value_bytes));
    return 0;
}

static void *shrink(void *memory, size_t bytes)
{
    void *smaller = bytes ? realloc(memory, bytes) : NULL;
    return smaller ? smaller : memory;
}

static bool has_room(struct indexing *indexing, uint64_t bytes)
{
    return atomic_fetch_add(&indexing->bytes, bytes) + bytes <= indexing->most_bytes;
}

/* -E2BIG, with no message, means that the index can't be had. */
static int scan_rows(struct indexing *indexing, struct scan *scan, struct error *err)
{
    struct row_index *index = scan->index;
    TRY(parquet_rows_start(&scan->rows, 0, true, err));
    uint32_t count = scan->rows.footer.rows;
    if (!has_room(indexing, count * sizeof *index->rows))
        return -E2BIG;
    if (!(index->rows = calloc(count, sizeof *index->rows)))
        return fail_memory(err);
    for (struct indexed_row *row = index->rows; row < index->rows + count; row++) {
        struct row_index_sums before = index->sums;
        TRY(parquet_rows_next(&scan->rows, err));
        TRY(place_row(scan, row, err));
        if (!ARRAY_RESERVE(index->cells, scan->cell_capacity,
                           before.cell_bytes + parquet_rows_room(&scan->rows) + 1))
            return fail_memory(err);
        row->cells_at = (uint32_t)before.cell_bytes;
        index->sums.cell_bytes =
            (uint64_t)(parquet_rows_write(&scan->rows, index->cells + row->cells_at) -
                       index->cells);
        uint64_t added = index->sums.cell_bytes - before.cell_bytes +
                         (index->sums.pieces - before.pieces) * sizeof *index->pieces;
        if (!has_room(indexing, added))
            return -E2BIG;
    }
    index->cells = shrink(index->cells, index->sums.cell_bytes);
    index->pieces = shrink(index->pieces, index->sums.pieces * sizeof *index->pieces);
    return 0;
}

static int index_file(void *argument, size_t file, struct error *err)
{
    struct indexing *indexing = argument;
    const struct source *source = indexing->source;
    struct parquet_table *table = source->state;
    if (!table->files[file].rows)
        return 0;
    struct scan scan = { .index = &table->files[file].index };
    int result = parquet_rows_open(
        &scan.rows, source, &(struct input_context){ .set = &source->set, .impatient = true },
        (uint32_t)file, err);
    if (result == 0)
        result = scan_rows(indexing, &scan, err);
    parquet_rows_close(&scan.rows);
    if (indexing->progress)
        indexing->progress->done_bytes += source->set.files[file].size;
    if (result == -E2BIG)
        return fail(err, E2BIG, "%m");
    return result < 0 ? fileset_blame(&source->set, (uint32_t)file, err) : 0;
}

void parquet_drop_index(struct parquet_table *table)
{
    for (struct table_file *file = table->files; file < table->files + table->file_count; file++) {
        free(file->index.rows);
        free(file->index.cells);
        free(file->index.pieces);
        file->index = (struct row_index){ 0 };
    }
}

static void add_up(struct source *source)
{
    struct parquet_table *table = source->state;
    source->total_bytes = 0;
    for (struct table_file *file = table->files; file < table->files + table->file_count; file++) {
        const struct row_index_sums *sums = &file->index.sums;
        source->total_bytes += sums->total_bytes;
        source->largest_bytes = MAX(source->largest_bytes, sums->largest_bytes);
        table->placed |= sums->placed;
        table->index_bytes += file->rows * sizeof(struct indexed_row) + sums->cell_bytes +
                              sums->pieces * sizeof(struct index_piece);
    }
}

int parquet_index_rows(struct source *source, const struct index_options *options, unsigned threads,
                       uint64_t most_bytes, struct error *err)
{
    struct parquet_table *table = source->state;
    if (options->state_dir && parquet_index_load(source, options->state_dir, most_bytes)) {
        add_up(source);
        return 1;
    }
    struct indexing indexing = { source, options->progress, most_bytes, 0 };
    for (size_t file = 0; options->progress && file < table->file_count; file++)
        options->progress->total_bytes += source->set.files[file].size;
    int result = parallel_each(table->file_count, threads, index_file, &indexing, err);
    if (result < 0) {
        parquet_drop_index(table);
        return result == -E2BIG ? 0 : result;
    }
    add_up(source);
    /* An index without places is a copy of the columns, and as quick to make as to load. */
    if (options->state_dir && table->placed &&
        parquet_index_save(source, options->state_dir, err) < 0)
        log_warning("%s; the index will be built again next time", err->message);
    return 1;
}
