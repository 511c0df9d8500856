#include "io/format/parquet/file/integers.h"

#include "base/bytes.h"
#include "base/util.h"

/* The bits must lie before `end`. */
static uint64_t load_bits(const uint8_t *bytes, const uint8_t *end, uint64_t bit, unsigned width)
{
    const uint8_t *at = bytes + bit / 8;
    unsigned shift = bit % 8;
    uint64_t bits = 0;
    if (end - at >= 8)
        bits = load_u64(at);
    else
        memcpy(&bits, at, (size_t)(end - at));
    bits >>= shift;
    if (shift + width > 64)
        bits |= (uint64_t)at[8] << (64 - shift);
    return width < 64 ? bits & ((UINT64_C(1) << width) - 1) : bits;
}

struct hybrid hybrid_on(const uint8_t *bytes, size_t length, unsigned width)
{
    return (struct hybrid){ .in = { bytes, bytes + length, width > 32 }, .width = width };
}

struct hybrid hybrid_on_bits(const uint8_t *bytes, size_t length)
{
    return (struct hybrid){ .in = { bytes + length, bytes + length, false },
                            .width = 1,
                            .left = 8 * (uint64_t)length,
                            .packed = bytes };
}

static bool start_run(struct hybrid *hybrid)
{
    struct thrift *in = &hybrid->in;
    uint64_t header = thrift_varint(in), count = (uint32_t)(header >> 1);
    hybrid->packed = NULL;
    hybrid->repeated = 0;
    hybrid->bit = 0;
    hybrid->left = header & 1 ? 8 * count : count;
    if (!hybrid->width)
        return !in->failed;
    if (header & 1) {
        /* Some writers leave out the padding of the last group. */
        uint64_t bytes = MIN(count * hybrid->width, (uint64_t)(in->end - in->at));
        hybrid->packed = thrift_take(in, bytes);
        hybrid->left = 8 * bytes / hybrid->width;
    } else {
        size_t bytes = divide_up(hybrid->width, 8);
        const uint8_t *value = thrift_take(in, bytes);
        if (value)
            memcpy(&hybrid->repeated, value, bytes);
    }
    return !in->failed;
}

static void unpack_run(struct hybrid *hybrid, uint32_t *restrict out, size_t count)
{
    const uint8_t *packed = hybrid->packed, *end = hybrid->in.end;
    uint64_t bit = hybrid->bit, width = hybrid->width, mask = (UINT64_C(1) << width) - 1;
    if ((bit + count * width) / 8 + 8 <= (uint64_t)(end - packed))
        for (size_t i = 0; i < count; i++, bit += width)
            out[i] = (uint32_t)(load_u64(packed + bit / 8) >> bit % 8 & mask);
    else
        for (size_t i = 0; i < count; i++, bit += width)
            out[i] = (uint32_t)load_bits(packed, end, bit, hybrid->width);
    hybrid->bit = bit;
}

void hybrid_take(struct hybrid *hybrid, uint32_t *out, size_t count)
{
    while (count) {
        if (hybrid->in.failed || (!hybrid->left && !start_run(hybrid))) {
            memset(out, 0, count * sizeof *out);
            return;
        }
        size_t now = MIN(count, hybrid->left);
        uint32_t repeated = hybrid->repeated;
        if (hybrid->packed)
            unpack_run(hybrid, out, now);
        else
            for (size_t i = 0; i < now; i++)
                out[i] = repeated;
        hybrid->left -= now;
        out += now;
        count -= now;
    }
}

struct delta delta_on(const uint8_t *bytes, size_t length)
{
    struct delta delta = { .in = { bytes, bytes + length, false } };
    uint64_t block_values = thrift_varint(&delta.in);
    delta.miniblocks = thrift_varint(&delta.in);
    delta.left = thrift_varint(&delta.in);
    delta.value = (uint64_t)thrift_zigzag(&delta.in);
    if (block_values && block_values <= UINT32_MAX && delta.miniblocks &&
        delta.miniblocks <= block_values && block_values % (8 * delta.miniblocks) == 0)
        delta.miniblock_values = block_values / delta.miniblocks;
    else
        delta.in.failed = true;
    return delta;
}

static bool start_miniblock(struct delta *delta)
{
    struct thrift *in = &delta->in;
    if (!delta->widths_left) {
        delta->least = (uint64_t)thrift_zigzag(in);
        delta->widths = thrift_take(in, delta->miniblocks);
        delta->widths_left = delta->miniblocks;
    }
    if (in->failed || (delta->width = *delta->widths++) > 64)
        return false;
    delta->widths_left--;
    delta->packed_left = MIN(delta->miniblock_values, delta->left);
    delta->bit = 0;
    /* The last miniblock's padding may be missing too. */
    uint64_t padded = delta->miniblock_values * delta->width / 8;
    uint64_t needed = divide_up(delta->packed_left * delta->width, 8);
    delta->packed = thrift_take(in, CLAMP((uint64_t)(in->end - in->at), needed, padded));
    return !in->failed;
}

uint64_t delta_next(struct delta *delta)
{
    if (!delta->left || delta->in.failed ||
        (delta->started && !delta->packed_left && !start_miniblock(delta))) {
        delta->in.failed = true;
        return 0;
    }
    if (delta->started) {
        delta->value +=
            delta->least + load_bits(delta->packed, delta->in.end, delta->bit, delta->width);
        delta->bit += delta->width;
        delta->packed_left--;
    }
    delta->started = true;
    delta->left--;
    return delta->value;
}

const uint8_t *delta_end(struct delta delta)
{
    for (delta.left -= delta.left > 0; delta.left; delta.left -= delta.packed_left)
        if (!start_miniblock(&delta))
            return NULL;
    return delta.in.failed ? NULL : delta.in.at;
}
