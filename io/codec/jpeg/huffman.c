#include "io/codec/jpeg/huffman.h"

enum { ENTRIES = 1 << LOOK_BITS, SIXTEEN_ZEROS = 0xf0 };

/* clang-format off */
const uint8_t zigzag_places[] = {
    0x00, 0x01, 0x10, 0x20, 0x11, 0x02, 0x03, 0x12, 0x21, 0x30, 0x40, 0x31, 0x22, 0x13, 0x04, 0x05,
    0x14, 0x23, 0x32, 0x41, 0x50, 0x60, 0x51, 0x42, 0x33, 0x24, 0x15, 0x06, 0x07, 0x16, 0x25, 0x34,
    0x43, 0x52, 0x61, 0x70, 0x71, 0x62, 0x53, 0x44, 0x35, 0x26, 0x17, 0x27, 0x36, 0x45, 0x54, 0x63,
    0x72, 0x73, 0x64, 0x55, 0x46, 0x37, 0x47, 0x56, 0x65, 0x74, 0x75, 0x66, 0x57, 0x67, 0x76, 0x77,
};
/* clang-format on */

static bool make_singles(struct huffman *table, bool is_dc)
{
    const JHUFF_TBL *source = &table->source;
    uint32_t code = 0, symbols = 0;
    memset(table->singles, 0, sizeof table->singles);
    for (uint32_t length = 1; length <= 16; length++, code *= 2) {
        uint32_t count = source->bits[length];
        /* No code may be all ones. */
        if (symbols + count > 256 || code + count >= 1U << length)
            return false;
        table->first_symbols[length] = (int32_t)symbols - (int32_t)code;
        for (; count; count--, code++, symbols++) {
            if (is_dc && source->huffval[symbols] > 15)
                return false;
            for (uint32_t i = 0; length <= LOOK_BITS && i < 1U << (LOOK_BITS - length); i++)
                table->singles[(code << (LOOK_BITS - length)) + i] =
                    (uint16_t)(length << 8 | source->huffval[symbols]);
        }
        table->code_ends[length] = code << (16 - length);
    }
    return true;
}

static bool ends_block(unsigned entry)
{
    return !(entry & 15) && (entry & 255) != SIXTEEN_ZEROS;
}

static struct pair pair_at(const struct huffman *table, unsigned index)
{
    unsigned first = table->singles[index], first_bits = (first >> 8) + (first & 15);
    unsigned second =
        first_bits < LOOK_BITS ? table->singles[index << first_bits & (ENTRIES - 1)] : 0;
    struct pair pair = { .first_step = 1 };
    if (!first)
        return (struct pair){ .steps = STEPS_UNUSUAL };
    if (ends_block(first) || !second || first_bits + (second >> 8) > LOOK_BITS) {
        second = first;
    } else {
        pair.bits = (uint8_t)first_bits;
        pair.steps = pair.first_step = (uint8_t)((first >> 4 & 15) + 1);
        pair.first_value = (int16_t)bits_value((uint64_t)index << (64 - LOOK_BITS), first_bits,
                                               (1 << (first & 15)) - 1);
    }
    pair.bits = (uint8_t)(pair.bits + (second >> 8) + (second & 15));
    pair.steps = (uint8_t)(ends_block(second) ? STEPS_TO_END : pair.steps + (second >> 4 & 15) + 1);
    pair.second_mask = (uint16_t)((1 << (second & 15)) - 1);
    return pair;
}

bool huffman_prepare(struct huffman *table, const JHUFF_TBL *source, enum huffman_use use)
{
    if (!source)
        return false;
    if (table->made && !memcmp(table->source.bits, source->bits, sizeof source->bits) &&
        !memcmp(table->source.huffval, source->huffval, sizeof source->huffval))
        return true;
    table->source = *source;
    table->made = make_singles(table, use == HUFFMAN_DC);
    for (unsigned i = 0; table->made && use == HUFFMAN_AC && i < ENTRIES; i++)
        table->pairs[i] = pair_at(table, i);
    return table->made;
}
