/* Affine warps, which sample as Pillow's transform does, or for masks as torchvision does. All
 * instruction sets give the same bytes. */
#pragma once
#include "base/array.h"
#include "base/cpu.h"
#include "base/pixels.h"
#include "config/operation.h"

/* Computes only `window` of the result. */
struct warp {
    const double *matrix; /* six numbers, from a place in the result to one in the input */
    int32_t out_width, out_height;
    struct region window;
    enum interpolation interpolation;
    const uint8_t *fill; /* one pixel, for places outside the input */
};

/* `in` is the whole input. Writes the window as packed rows. Returns false when memory runs out. */
bool warp_run(enum isa isa, const struct warp *warp, const struct pixels *in, uint8_t *out,
              struct scratch *scratch);
