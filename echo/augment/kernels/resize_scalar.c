#include "echo/augment/kernels/resize_kernels.h"

static uint8_t blend(const uint8_t *in, size_t step, const int16_t *weights, size_t taps)
{
    int32_t sum = WEIGHT_HALF;
    for (size_t tap = 0; tap < taps; tap++)
        sum += in[tap * step] * weights[tap];
    return (uint8_t)CLAMP(sum >> WEIGHT_BITS, 0, 255);
}

static void across(const struct filter *filter, const struct lane_filter *lanes,
                   const struct row_block *block)
{
    (void)lanes;
    size_t channels = block->channels, taps = (size_t)filter->taps;
    for (size_t y = 0; y < ROW_BLOCK; y++) {
        for (size_t x = 0; x < (size_t)filter->outputs; x++) {
            const uint8_t *first = block->in[y] + (size_t)filter->starts[x] * channels;
            for (size_t channel = 0; channel < channels; channel++)
                block->out[y * block->out_stride + x * channels + channel] =
                    blend(first + channel, channels, filter->weights + x * taps, taps);
        }
    }
}

static void down(const uint8_t *rows, size_t stride, const int16_t *weights, size_t taps,
                 uint8_t *out, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = blend(rows + i, stride, weights, taps);
}

const struct resize_kernels resize_scalar = { .across = across, .down = down };
