#include "client/lib/normalize.h"

extern "C" __global__ void echod_normalize(const uint8_t *in, void *out, uint64_t pixels,
                                           uint32_t channels, struct echod_format format)
{
    normalize_pixels(in, out, pixels, channels, format,
                     (uint64_t)blockIdx.x * blockDim.x + threadIdx.x,
                     (uint64_t)gridDim.x * blockDim.x);
}
