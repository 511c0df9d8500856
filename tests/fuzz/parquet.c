/* Every column is read twice: whole, and through the places that an index would keep. */
#include "io/format/parquet/cells.h"
#include "tests/fuzz/targets.h"

enum { MOST_COLUMNS = 8, MOST_ROWS = 200 };
/* A few bytes may stand for gigabytes, which is within the limits but only tests patience. */
#define MOST_UNPACKED_BYTES MIB
enum { MOST_VALUES = 100000 };

struct memory {
    const uint8_t *bytes;
    size_t size;
};

static int read_memory(void *context, uint64_t offset, size_t length, uint8_t *out,
                       struct error *err)
{
    (void)err;
    const struct memory *memory = context;
    REQUIRE(offset <= memory->size && length <= memory->size - offset);
    memcpy(out, memory->bytes + offset, length);
    return 0;
}

static bool is_small(const struct parquet_footer *footer, size_t column)
{
    struct parquet_chunk chunk;
    struct error err;
    for (size_t group = 0; group < footer->group_count; group++)
        if (parquet_footer_chunk(footer, group, column, &chunk, &err) == 0 &&
            (chunk.unpacked_bytes > MOST_UNPACKED_BYTES || chunk.values > MOST_VALUES))
            return false;
    return true;
}

static void compare(const struct memory *file, const struct parquet_cell *whole,
                    const struct parquet_cell *located)
{
    struct error err;
    struct stored_cell stored = { *located, false }, back;
    uint64_t number;
    AUTO_FREE uint8_t *written = malloc(cell_room(&stored));
    REQUIRE(written);
    struct thrift in = { written, cell_write(written, &stored), false };
    REQUIRE(cell_read(&in, 0, &back, &number) && in.at == in.end);
    REQUIRE(back.cell.state == whole->state);
    if (whole->state != CELL_PRESENT)
        return;
    const struct parquet_place *place = &back.cell.place;
    AUTO_FREE uint8_t *unpacked = malloc(place->unpacked_bytes + 1);
    REQUIRE(unpacked && back.cell.value.length == whole->value.length);
    if (back.cell.placed) {
        REQUIRE(place->offset + place->packed_bytes <= file->size);
        REQUIRE(parquet_unpack(place->codec, file->bytes + place->offset, place->packed_bytes,
                               unpacked, place->unpacked_bytes, &err) == 0);
        back.cell.value.bytes = unpacked + place->skip;
    }
    REQUIRE(!memcmp(back.cell.value.bytes, whole->value.bytes, whole->value.length));
}

static void read_column(const struct parquet_footer *footer, size_t column)
{
    struct parquet_cursor *reading, *locating;
    struct parquet_cell whole, located;
    struct error err;
    REQUIRE(parquet_cursor_new(footer, column, 0, false, &reading, &err) == 0);
    REQUIRE(parquet_cursor_new(footer, column, 0, true, &locating, &err) == 0);
    for (uint32_t row = 0;
         row < MIN(footer->rows, MOST_ROWS) && parquet_cursor_next(reading, &whole, &err) == 0;
         row++) {
        REQUIRE(parquet_cursor_next(locating, &located, &err) == 0);
        compare(footer->input.context, &whole, &located);
    }
    parquet_cursor_free(reading);
    parquet_cursor_free(locating);
}

void fuzz_parquet(const uint8_t *data, size_t size)
{
    struct memory memory = { data, size };
    struct parquet_input input = { read_memory, &memory, size, 100, false };
    struct parquet_footer footer;
    struct error err;
    bool small = parquet_footer_read(&footer, &input, &err) == 0;
    for (size_t column = 0; small && column < footer.schema.count; column++)
        if ((small = is_small(&footer, column)) && column < MOST_COLUMNS)
            read_column(&footer, column);
    small &= footer.rows <= MOST_ROWS;
    parquet_footer_free(&footer);

    /* As the cells of a saved index. */
    struct stored_cell stored;
    uint64_t number;
    cell_read(&(struct thrift){ data, data + size, false }, 2, &stored, &number);
    if (!small)
        return;
    fuzz_write("input.parquet", data, size);
    fuzz_stream("{\"source\": \"input.parquet\", \"mode\": \"eval\"}");
    fuzz_stream("{\"source\": \"input.parquet\", \"mode\": \"eval\", \"order\": \"shards\", "
                "\"classes\": [\"b\", \"a\"], \"fields\": {\"label\": {\"as\": \"multi_hot\"}}}");
}
