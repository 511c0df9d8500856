/* A fast path for ordinary PNGs: 8 bits, no palette, not interlaced. It gives libpng's exact
 * pixels, and gives up on anything unusual or damaged. */
#pragma once
#include "io/codec/codec.h"

/* What libpng has read of the headers. */
struct png_layout {
    size_t width, height, channels;
    size_t first_data; /* where the first IDAT chunk starts */
};

/* Writes a region as RGB or grey. Returns false, with `out` in any state, if libpng has to do it.
 */
bool png_fast_decode(struct codec_state *file, const struct png_layout *layout,
                     const struct pixels *out);
