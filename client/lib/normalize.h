/* The arithmetic that turns a pixel into a float, shared by the CPU loop and the CUDA kernel so
 * that both give the same bits: those of torchvision's ToTensor and Normalize. */
#pragma once
#include <stdint.h>
#include <string.h>

#include "client/include/echod.h"

#ifndef PIXEL_FUNCTION /* the kernel has its own */
#define PIXEL_FUNCTION static inline
#endif

PIXEL_FUNCTION float normalized(uint8_t level, float mean, float std)
{
    return ((float)level / 255.0F - mean) / std;
}

PIXEL_FUNCTION uint32_t bits_of(float value)
{
    uint32_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* These round to nearest, ties to even, and have no branch that would keep a loop scalar. */
PIXEL_FUNCTION uint16_t to_bfloat16(float value)
{
    uint32_t bits = bits_of(value);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

PIXEL_FUNCTION uint16_t to_float16(float value)
{
    const uint32_t least_normal = 113U << 23, too_large = 143U << 23, rebias = 112U << 23;
    uint32_t bits = bits_of(value), size = bits & 0x7fffffff;
    uint32_t normal = (size - rebias + 0xfff + (size >> 13 & 1)) >> 13;
    /* Adding a half lines the mantissa up with a subnormal's, and rounds it. */
    float magnitude;
    __builtin_memcpy(&magnitude, &size, sizeof size);
    uint32_t subnormal = bits_of(magnitude + 0.5F) - bits_of(0.5F);
    uint32_t is_small = 0U - (size < least_normal), is_large = 0U - (size >= too_large);
    uint32_t half =
        (subnormal & is_small) | (0x7c00 & is_large) | (normal & ~(is_small | is_large));
    return (uint16_t)(half | (bits >> 16 & 0x8000));
}

/* The body of the CUDA kernel, for one thread: the pixels from `first` on, `stride` apart. */
PIXEL_FUNCTION void normalize_pixels(const uint8_t *in, void *out, uint64_t pixels,
                                     uint32_t channels, struct echod_format format, uint64_t first,
                                     uint64_t stride)
{
    for (uint64_t pixel = first; pixel < pixels; pixel += stride) {
        for (uint32_t channel = 0; channel < 3 && channel < channels; channel++) {
            uint64_t at = pixel * channels + channel;
            float value = normalized(in[at], format.mean[channel], format.std[channel]);
            if (format.type == ECHOD_FLOAT32)
                ((float *)out)[at] = value;
            else
                ((uint16_t *)out)[at] =
                    format.type == ECHOD_FLOAT16 ? to_float16(value) : to_bfloat16(value);
        }
    }
}
