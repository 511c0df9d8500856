#include <immintrin.h>

#include "echo/augment/kernels/resize_kernels.h"

#define KERNEL __attribute__((target("avx512f,avx512bw,avx512vbmi,bmi2")))

enum { LANES = 16 };

KERNEL static inline __m512i add_pair(__m512i sum, const uint8_t *window, __m512i picks,
                                      __m512i weights)
{
    const __mmask64 low_bytes = 0x5555555555555555;
    __m512i taps = _mm512_maskz_permutexvar_epi8(low_bytes, picks, _mm512_loadu_si512(window));
    return _mm512_add_epi32(sum, _mm512_madd_epi16(taps, weights));
}

/* Each 128 bits of the result hold four bytes from a, then b, c and d. */
KERNEL static inline __m512i narrow(__m512i a, __m512i b, __m512i c, __m512i d)
{
    return _mm512_packus_epi16(
        _mm512_packs_epi32(_mm512_srai_epi32(a, WEIGHT_BITS), _mm512_srai_epi32(b, WEIGHT_BITS)),
        _mm512_packs_epi32(_mm512_srai_epi32(c, WEIGHT_BITS), _mm512_srai_epi32(d, WEIGHT_BITS)));
}

KERNEL __attribute__((always_inline)) static inline void
across_pairs(struct lane_filter table, struct row_block block, size_t pairs, size_t channels)
{
    const __m512i by_row = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const uint32_t *weights = table.weights;
    const size_t stride = block.out_stride;
    uint8_t *out = block.out;
    for (size_t group = 0; group < table.groups; group++, out += table.values) {
        __m512i picks = _mm512_load_si512(table.picks + group * LANES);
        __m512i a = _mm512_set1_epi32(WEIGHT_HALF), b = a, c = a, d = a;
        size_t at = table.offsets[group];
        for (size_t pair = 0; pair < pairs; pair++, at += 2 * channels, weights += LANES) {
            __m512i pair_weights = _mm512_load_si512(weights);
            a = add_pair(a, block.in[0] + at, picks, pair_weights);
            b = add_pair(b, block.in[1] + at, picks, pair_weights);
            c = add_pair(c, block.in[2] + at, picks, pair_weights);
            d = add_pair(d, block.in[3] + at, picks, pair_weights);
        }
        __m512i bytes = _mm512_permutexvar_epi32(by_row, narrow(a, b, c, d));
        _mm_storeu_si128((__m128i *)out, _mm512_castsi512_si128(bytes));
        _mm_storeu_si128((__m128i *)(out + stride), _mm512_extracti32x4_epi32(bytes, 1));
        _mm_storeu_si128((__m128i *)(out + 2 * stride), _mm512_extracti32x4_epi32(bytes, 2));
        _mm_storeu_si128((__m128i *)(out + 3 * stride), _mm512_extracti32x4_epi32(bytes, 3));
    }
}

KERNEL static void across(const struct filter *filter, const struct lane_filter *lanes,
                          const struct row_block *block)
{
    (void)filter;
    ACROSS_UNROLLED(across_pairs, lanes, block);
}

KERNEL static void down(const uint8_t *rows, size_t stride, const int16_t *weights, size_t taps,
                        uint8_t *out, size_t bytes)
{
    const __m512i zero = _mm512_setzero_si512();
    for (size_t at = 0; at < bytes; at += sizeof zero) {
        __m512i a = _mm512_set1_epi32(WEIGHT_HALF), b = a, c = a, d = a;
        for (size_t tap = 0; tap < taps; tap += 2) {
            __m512i pair = _mm512_broadcastd_epi32(_mm_loadu_si32(weights + tap));
            __m512i upper = _mm512_load_si512(rows + tap * stride + at);
            __m512i lower = _mm512_load_si512(rows + (tap + 1) * stride + at);
            __m512i low = _mm512_unpacklo_epi8(upper, lower);
            __m512i high = _mm512_unpackhi_epi8(upper, lower);
            a = _mm512_add_epi32(a, _mm512_madd_epi16(_mm512_unpacklo_epi8(low, zero), pair));
            b = _mm512_add_epi32(b, _mm512_madd_epi16(_mm512_unpackhi_epi8(low, zero), pair));
            c = _mm512_add_epi32(c, _mm512_madd_epi16(_mm512_unpacklo_epi8(high, zero), pair));
            d = _mm512_add_epi32(d, _mm512_madd_epi16(_mm512_unpackhi_epi8(high, zero), pair));
        }
        __mmask64 wanted = _bzhi_u64(UINT64_MAX, (unsigned)MIN(bytes - at, sizeof zero));
        _mm512_mask_storeu_epi8(out + at, wanted, narrow(a, b, c, d));
    }
}

const struct resize_kernels resize_avx512 = { LANES, 64, across, down };
