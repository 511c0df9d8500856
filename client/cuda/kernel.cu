/* clang compiles this with no CUDA toolkit, and so without the toolkit's names. */
#ifdef __clang__
#include <__clang_cuda_builtin_vars.h>
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#endif
#define PIXEL_FUNCTION __device__ static inline

#include "client/lib/normalize.h"

extern "C" __global__ void echod_normalize(const uint8_t *in, void *out, uint64_t pixels,
                                           uint32_t channels, struct echod_format format)
{
    normalize_pixels(in, out, pixels, channels, format,
                     (uint64_t)blockIdx.x * blockDim.x + threadIdx.x,
                     (uint64_t)gridDim.x * blockDim.x);
}
