/* A cell is a byte of state and flags. If it has a value, there follow a byte of type and
 * dimensions, and then a single number, or else the shape, the length, and the bytes or their
 * place. Numbers are of variable length. */
#include "io/format/parquet/cells.h"

enum { STATE_MASK = 15, PLACED = 16, LOCATION = 32, LIST = 64, MAX_NUMBER_BYTES = 10 };
_Static_assert(ELEMENT_TYPES <= 16 && (int)CELL_STATES <= 16, "each has four bits");

static bool is_string(const struct form *form)
{
    return form->type == ELEMENT_TEXT || form->type == ELEMENT_BYTES;
}

size_t cell_room(const struct stored_cell *stored)
{
    const struct parquet_cell *cell = &stored->cell;
    return 3 + (MAX_DIMENSIONS + 5) * MAX_NUMBER_BYTES + (cell->placed ? 0 : cell->value.length);
}

uint8_t *cell_write_number(uint8_t *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *out++ = (uint8_t)(number | 0x80);
    *out++ = (uint8_t)number;
    return out;
}

uint8_t *cell_write(uint8_t *out, const struct stored_cell *stored)
{
    const struct parquet_cell *cell = &stored->cell;
    const struct value *value = &cell->value;
    *out++ = (uint8_t)(cell->state | cell->placed * PLACED | stored->is_location * LOCATION |
                       value->is_list * LIST);
    if (cell->state != CELL_PRESENT)
        return out;
    *out++ = (uint8_t)(value->form.type | value->form.dimensions << 4);
    if (!is_string(&value->form) && !value->form.dimensions) {
        uint64_t bits = 0;
        memcpy(&bits, value->bytes, value->length);
        return cell_write_number(out, bits);
    }
    for (unsigned i = 0; i < value->form.dimensions; i++)
        out = cell_write_number(out, value->form.shape[i]);
    out = cell_write_number(out, value->length);
    if (!cell->placed)
        return mempcpy(out, value->bytes, value->length);
    *out++ = cell->place.codec;
    out = cell_write_number(out, cell->place.offset);
    if (cell->place.codec == PARQUET_UNCOMPRESSED)
        return out;
    out = cell_write_number(out, cell->place.packed_bytes);
    out = cell_write_number(out, cell->place.unpacked_bytes);
    return cell_write_number(out, cell->place.skip);
}

static uint8_t read_byte(struct thrift *in)
{
    const uint8_t *byte = thrift_take(in, 1);
    return byte ? *byte : 0;
}

static bool read_place(struct thrift *in, size_t length, struct parquet_place *place)
{
    place->codec = read_byte(in);
    place->offset = (uint32_t)thrift_varint(in);
    bool plain = place->codec == PARQUET_UNCOMPRESSED;
    place->packed_bytes = (uint32_t)(plain ? length : thrift_varint(in));
    place->unpacked_bytes = (uint32_t)(plain ? length : thrift_varint(in));
    place->skip = (uint32_t)(plain ? 0 : thrift_varint(in));
    return place->unpacked_bytes <= PARQUET_MAX_PAGE_BYTES && length <= place->unpacked_bytes &&
           place->skip <= place->unpacked_bytes - length;
}

static bool read_one(struct thrift *in, struct stored_cell *stored, uint64_t *number)
{
    struct parquet_cell *cell = &stored->cell;
    struct value *value = &cell->value;
    uint8_t flags = read_byte(in);
    *stored = (struct stored_cell){ { .state = flags & STATE_MASK, .placed = flags & PLACED },
                                    flags & LOCATION };
    if (cell->state != CELL_PRESENT)
        return cell->state < CELL_STATES;
    value->is_list = flags & LIST;
    uint8_t kind = read_byte(in);
    value->form = (struct form){ kind & 15, kind >> 4, { 0 } };
    if (value->form.type >= ELEMENT_TYPES || value->form.dimensions > MAX_DIMENSIONS ||
        (is_string(&value->form) ? value->form.dimensions : cell->placed))
        return false;
    uint64_t bytes = element_traits[value->form.type].bytes;
    if (!is_string(&value->form) && !value->form.dimensions) {
        *number = thrift_varint(in);
        value->bytes = (const uint8_t *)number;
        value->length = bytes;
        return true;
    }
    for (unsigned i = 0; i < value->form.dimensions; i++) {
        value->form.shape[i] = (uint32_t)thrift_varint(in);
        if (__builtin_mul_overflow(bytes, value->form.shape[i], &bytes))
            return false;
    }
    value->length = thrift_varint(in);
    if (cell->placed)
        return read_place(in, value->length, &cell->place);
    value->bytes = thrift_take(in, value->length);
    return is_string(&value->form) || value->length == bytes;
}

bool cell_read(struct thrift *in, size_t skip, struct stored_cell *stored, uint64_t *number)
{
    for (size_t i = 0; i <= skip; i++)
        if (!read_one(in, stored, number) || in->failed)
            return false;
    return true;
}
