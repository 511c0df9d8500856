#include <immintrin.h>
#include <string.h>

#include "echo/augment/kernels/resize_kernels.h"

#define KERNEL __attribute__((target("avx2")))

enum { LANES = 4 };

KERNEL static inline __m256i load_both_halves(const uint32_t *words)
{
    return _mm256_broadcastsi128_si256(_mm_load_si128((const __m128i *)words));
}

/* Byte shuffles stay within 128 bits, so each half of the vector works on a row of its own. */
KERNEL static inline __m256i add_pair(__m256i sum, const uint8_t *upper, const uint8_t *lower,
                                      __m256i picks, __m256i weights)
{
    __m256i bytes = _mm256_loadu2_m128i((const __m128i *)lower, (const __m128i *)upper);
    return _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_shuffle_epi8(bytes, picks), weights));
}

KERNEL static inline __m256i narrow(__m256i low, __m256i high)
{
    return _mm256_packs_epi32(_mm256_srai_epi32(low, WEIGHT_BITS),
                              _mm256_srai_epi32(high, WEIGHT_BITS));
}

static inline void store_word(uint8_t *out, int word)
{
    memcpy(out, &word, sizeof word);
}

KERNEL __attribute__((always_inline)) static inline void
across_pairs(struct lane_filter table, struct row_block block, size_t pairs, size_t channels)
{
    const uint32_t *weights = table.weights;
    const size_t stride = block.out_stride;
    uint8_t *out = block.out;
    for (size_t group = 0; group < table.groups; group++, out += table.values) {
        __m256i picks = load_both_halves(table.picks + group * LANES);
        __m256i even = _mm256_set1_epi32(WEIGHT_HALF), odd = even;
        size_t at = table.offsets[group];
        for (size_t pair = 0; pair < pairs; pair++, at += 2 * channels, weights += LANES) {
            __m256i pair_weights = load_both_halves(weights);
            even = add_pair(even, block.in[0] + at, block.in[2] + at, picks, pair_weights);
            odd = add_pair(odd, block.in[1] + at, block.in[3] + at, picks, pair_weights);
        }
        __m256i words = narrow(even, odd), bytes = _mm256_packus_epi16(words, words);
        __m128i upper = _mm256_castsi256_si128(bytes), lower = _mm256_extracti128_si256(bytes, 1);
        store_word(out, _mm_cvtsi128_si32(upper));
        store_word(out + stride, _mm_extract_epi32(upper, 1));
        store_word(out + 2 * stride, _mm_cvtsi128_si32(lower));
        store_word(out + 3 * stride, _mm_extract_epi32(lower, 1));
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
    const __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < bytes; at += sizeof zero) {
        __m256i a = _mm256_set1_epi32(WEIGHT_HALF), b = a, c = a, d = a;
        for (size_t tap = 0; tap < taps; tap += 2) {
            __m256i pair = _mm256_broadcastd_epi32(_mm_loadu_si32(weights + tap));
            __m256i upper = _mm256_load_si256((const __m256i *)(rows + tap * stride + at));
            __m256i lower = _mm256_load_si256((const __m256i *)(rows + (tap + 1) * stride + at));
            __m256i low = _mm256_unpacklo_epi8(upper, lower);
            __m256i high = _mm256_unpackhi_epi8(upper, lower);
            a = _mm256_add_epi32(a, _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), pair));
            b = _mm256_add_epi32(b, _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), pair));
            c = _mm256_add_epi32(c, _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), pair));
            d = _mm256_add_epi32(d, _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), pair));
        }
        __m256i result = _mm256_packus_epi16(narrow(a, b), narrow(c, d));
        if (bytes - at >= sizeof result) {
            _mm256_storeu_si256((__m256i *)(out + at), result);
        } else {
            uint8_t tail[sizeof result];
            _mm256_storeu_si256((__m256i *)tail, result);
            memcpy(out + at, tail, bytes - at);
        }
    }
}

const struct resize_kernels resize_avx2 = { LANES, 16, across, down };
