/* Antialiased resizing with Pillow's filters and order: across, round to 8 bits, then down.
 * All instruction sets give the same bytes. A resizer belongs to one thread. */
#pragma once
#include "base/array.h"
#include "base/cpu.h"
#include "base/pixels.h"
#include "config/operation.h"

/* Scales an image of one size to another, but computes only `window` of the result. */
struct resize {
    int32_t in_width, in_height, out_width, out_height;
    struct region window;
    enum interpolation interpolation;
    bool mirror; /* writes the window right to left */
};

struct resizer {
    enum isa isa;
    struct scratch columns, rows, lanes, between;
};

/* The part of the input that the window depends on. */
struct region resize_input(const struct resize *resize);
/* `in` holds exactly resize_input(), followed by PIXEL_SLACK readable bytes. Writes the window as
 * packed rows. Returns 0 or -ENOMEM. */
int resize_run(struct resizer *resizer, const struct resize *resize, const struct pixels *in,
               uint8_t *out);
void resizer_trim(struct resizer *resizer, size_t keep_bytes);
