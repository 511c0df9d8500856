#include <arm_neon.h>
#include <string.h>

#include "echo/augment/kernels/resize_kernels.h"

enum { LANES = 4 };

/* The shift rounds, so sums start at 0 rather than at WEIGHT_HALF. */
static inline uint8x8_t narrow(int32x4_t low, int32x4_t high)
{
    return vqmovn_u16(vqrshrun_high_n_s32(vqrshrun_n_s32(low, WEIGHT_BITS), high, WEIGHT_BITS));
}

static inline void store_word(uint8_t *out, uint32_t word)
{
    memcpy(out, &word, sizeof word);
}

__attribute__((always_inline)) static inline void
across_pairs(struct lane_filter table, struct row_block block, size_t pairs, size_t channels)
{
    const uint32_t *weights = table.weights;
    uint8_t *out = block.out;
    for (size_t group = 0; group < table.groups; group++, out += table.values) {
        uint8x16_t picks = vreinterpretq_u8_u32(vld1q_u32(table.picks + group * LANES));
        /* The two taps of a pair are summed apart, and joined once at the end. */
        int32x4_t low[ROW_BLOCK] = { 0 }, high[ROW_BLOCK] = { 0 };
        size_t at = table.offsets[group];
        for (size_t pair = 0; pair < pairs; pair++, at += 2 * channels, weights += LANES) {
            int16x8_t pair_weights = vreinterpretq_s16_u32(vld1q_u32(weights));
            for (size_t y = 0; y < ROW_BLOCK; y++) {
                int16x8_t taps =
                    vreinterpretq_s16_u8(vqtbl1q_u8(vld1q_u8(block.in[y] + at), picks));
                low[y] = vmlal_s16(low[y], vget_low_s16(taps), vget_low_s16(pair_weights));
                high[y] = vmlal_high_s16(high[y], taps, pair_weights);
            }
        }
        for (size_t y = 0; y < ROW_BLOCK; y += 2) {
            uint32x2_t words = vreinterpret_u32_u8(
                narrow(vpaddq_s32(low[y], high[y]), vpaddq_s32(low[y + 1], high[y + 1])));
            store_word(out + y * block.out_stride, vget_lane_u32(words, 0));
            store_word(out + (y + 1) * block.out_stride, vget_lane_u32(words, 1));
        }
    }
}

static void across(const struct filter *filter, const struct lane_filter *lanes,
                   const struct row_block *block)
{
    (void)filter;
    ACROSS_UNROLLED(across_pairs, lanes, block);
}

static void down(const uint8_t *rows, size_t stride, const int16_t *weights, size_t taps,
                 uint8_t *out, size_t bytes)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint8x16_t)) {
        int32x4_t a = vdupq_n_s32(0), b = a, c = a, d = a;
        for (size_t tap = 0; tap < taps; tap++) {
            uint8x16_t row = vld1q_u8(rows + tap * stride + at);
            int16x8_t low = vreinterpretq_s16_u16(vmovl_u8(vget_low_u8(row)));
            int16x8_t high = vreinterpretq_s16_u16(vmovl_high_u8(row));
            a = vmlal_n_s16(a, vget_low_s16(low), weights[tap]);
            b = vmlal_high_n_s16(b, low, weights[tap]);
            c = vmlal_n_s16(c, vget_low_s16(high), weights[tap]);
            d = vmlal_high_n_s16(d, high, weights[tap]);
        }
        uint8x16_t result = vcombine_u8(narrow(a, b), narrow(c, d));
        if (bytes - at >= sizeof result) {
            vst1q_u8(out + at, result);
        } else {
            uint8_t tail[sizeof result];
            vst1q_u8(tail, result);
            memcpy(out + at, tail, bytes - at);
        }
    }
}

const struct resize_kernels resize_neon = { LANES, 16, across, down };
