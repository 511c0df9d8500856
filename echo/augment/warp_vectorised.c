/* Plain loops over runs of pixels, one pixel to a lane. They do the reference's arithmetic in the
 * reference's order, in double precision, since its truncation shows the last bit. */
#include "echo/augment/warp_vectorised.h"

#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* A run is worked on in whole blocks, so that no loop has a scalar tail. */
enum { BORDER = 2, BLOCK = 16, RUN = 4 * BLOCK };

/* The input with its edges repeated, so that no tap needs a test. */
struct bordered {
    const uint8_t *origin;
    ptrdiff_t stride;
};

static bool add_border(const struct pixels *in, struct scratch *scratch, struct bordered *out)
{
    size_t channels = in->channels, bytes = (size_t)in->region.width * channels;
    size_t stride = bytes + channels * 2 * BORDER;
    uint8_t *to = scratch_get(scratch, stride * (size_t)(in->region.height + 2 * BORDER) + 8);
    if (!to)
        return false;
    *out = (struct bordered){ to + BORDER * (stride + channels), (ptrdiff_t)stride };
    for (int32_t y = -BORDER; y < in->region.height + BORDER; y++) {
        const uint8_t *row = in->data + (size_t)CLAMP(y, 0, in->region.height - 1) * in->stride;
        for (size_t i = 0; i < BORDER; i++)
            to = pixel_copy(to, row, channels);
        to = mempcpy(to, row, bytes);
        for (size_t i = 0; i < BORDER; i++)
            to = pixel_copy(to, row + bytes - channels, channels);
    }
    return true;
}

/* Few vector units convert a 64-bit integer, so the byte goes into the last bits of 2^52. */
INLINE double level_at(uint64_t word, int byte)
{
    union {
        uint64_t bits;
        double number;
    } level = { (word >> 8 * byte & 0xff) | 0x4330000000000000 };
    return level.number - 0x1p52;
}

/* `taps` is 1, 2 or 4, and v[1] is the tap at or before the place. */
INLINE double filter(const double *v, double t, int taps)
{
    return taps == 1 ? v[1] : warp_interpolate(v, t, taps == 4);
}

/* For a place from -0.5 on that isn't -0. Unlike floor, this vectorises without leave to ignore
 * floating-point traps. */
INLINE int32_t round_down(double place)
{
    return (int32_t)place + MIN((int32_t)__builtin_copysign(1, place), 0);
}

struct run {
    _Alignas(64) double across[RUN], down[RUN]; /* how far each place is past its pixel */
    int32_t offsets[RUN];
    uint64_t words[4][2][RUN]; /* [row of taps][pair of taps]: the bytes of two neighbours */
    uint32_t pixels[RUN];
};

/* Places past `count` repeat the last one. */
INLINE void find_places(const double *matrix, int32_t x, int32_t y, int count, int blocks,
                        int32_t stride, int channels, struct run *restrict run)
{
    const double m[6] = { matrix[0], matrix[1], matrix[2], matrix[3], matrix[4], matrix[5] };
    for (int i = 0; i < blocks * BLOCK; i++) {
        int32_t column = x + MIN(i, count - 1);
        double from_x = warp_place(m, column, y) - 0.5, from_y = warp_place(m + 3, column, y) - 0.5;
        int32_t left = round_down(from_x), top = round_down(from_y);
        run->across[i] = from_x - left;
        run->down[i] = from_y - top;
        run->offsets[i] = top * stride + left * channels;
    }
}

INLINE void sample_run(const double *matrix, struct bordered in, int32_t x, int32_t y, int count,
                       uint8_t *out, int channels, int x_taps, int y_taps)
{
    struct run run;
    const int blocks = (count + BLOCK - 1) / BLOCK, pairs = (x_taps + 1) / 2;
    const int first_column = x_taps != 4, first_row = y_taps != 4;
    const ptrdiff_t step = channels;
    find_places(matrix, x, y, count, blocks, (int32_t)in.stride, channels, &run);

    const uint8_t *corner = in.origin + (first_row - 1) * in.stride + (first_column - 1) * step;
    for (int i = 0; i < blocks * BLOCK; i++)
        for (int row = 0; row < y_taps; row++)
            for (int pair = 0; pair < pairs; pair++)
                memcpy(&run.words[row][pair][i],
                       corner + row * in.stride + step * 2 * pair + run.offsets[i], 8);

    for (int i = 0; i < blocks * BLOCK; i++) {
        uint32_t pixel = 0;
#pragma GCC unroll 3
        for (int channel = 0; channel < channels; channel++) {
            double rows[4] = { 0 }, levels[4] = { 0 };
#pragma GCC unroll 4
            for (int row = 0; row < y_taps; row++) {
#pragma GCC unroll 4
                for (int tap = 0; tap < x_taps; tap++)
                    levels[first_column + tap] =
                        level_at(run.words[row][tap / 2][i], tap % 2 * channels + channel);
                rows[first_row + row] = filter(levels, run.across[i], x_taps);
            }
            int32_t level = (int32_t)filter(rows, run.down[i], y_taps);
            pixel |= (uint32_t)CLAMP(level, 0, 255) << 8 * channel;
        }
        run.pixels[i] = pixel;
    }

    /* Each pixel but the last may spill into the next. */
    for (int i = 0; i + 1 < count; i++)
        memcpy(out + i * step, &run.pixels[i], channels == 3 ? 4 : 1);
    memcpy(out + (count - 1) * step, &run.pixels[count - 1], (size_t)channels);
}

INLINE void sample_taps(const double *matrix, struct bordered in, int32_t x, int32_t y, int count,
                        uint8_t *out, int channels, int taps)
{
    /* A shear or a shift along one axis needs no filter along the other. */
    if (warp_axis_is_whole(matrix, 0))
        sample_run(matrix, in, x, y, count, out, channels, 1, taps);
    else if (warp_axis_is_whole(matrix + 3, 1))
        sample_run(matrix, in, x, y, count, out, channels, taps, 1);
    else
        sample_run(matrix, in, x, y, count, out, channels, taps, taps);
}

VECTORISED_WIDELY static void sample(const struct warp *warp, struct bordered in, int32_t x,
                                     int32_t y, int count, size_t channels, uint8_t *out)
{
    bool cubic = warp->interpolation == BICUBIC;
    if (channels == 3 && cubic)
        sample_taps(warp->matrix, in, x, y, count, out, 3, 4);
    else if (channels == 3)
        sample_taps(warp->matrix, in, x, y, count, out, 3, 2);
    else if (cubic)
        sample_run(warp->matrix, in, x, y, count, out, 1, 4, 4);
    else
        sample_run(warp->matrix, in, x, y, count, out, 1, 2, 2);
}

bool warp_vectorised(const struct warp *warp, const struct pixels *in, uint8_t *out,
                     struct scratch *scratch)
{
    struct bordered bordered;
    if (!add_border(in, scratch, &bordered))
        return false;
    const struct pixels image = *in;
    const size_t channels = image.channels;
    double m[6];
    memcpy(m, warp->matrix, sizeof m);
    struct region window = warp->window;
    for (int32_t y = window.y; y < window.y + window.height; y++) {
        /* Places along a row only rise or only fall, so those inside are neighbours. */
        int32_t x = window.x, end = window.x + window.width;
        for (; x < end && !warp_is_inside(m, &image, x, y); x++)
            out = pixel_copy(out, warp->fill, channels);
        while (end > x && !warp_is_inside(m, &image, end - 1, y))
            end--;
        for (int count; x < end; x += count, out += (size_t)count * channels) {
            count = MIN(end - x, RUN);
            sample(warp, bordered, x, y, count, channels, out);
        }
        for (; x < window.x + window.width; x++)
            out = pixel_copy(out, warp->fill, channels);
    }
    return true;
}
