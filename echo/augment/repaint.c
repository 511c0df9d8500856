/* The effects that move pixels about or paint over them. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "echo/augment/effect.h"

void erase_run(const struct op *op, const struct effect *effect, const struct pixels *in,
               uint8_t *out)
{
    struct region view = in->region, area = effect->area;
    size_t channels = in->channels, bytes = (size_t)view.width * channels;
    int32_t left = MAX(area.x, view.x), right = MIN(area.x + area.width, view.x + view.width);
    for (int32_t y = view.y; y < view.y + view.height; y++, out += bytes) {
        memcpy(out, in->data + (size_t)(y - view.y) * in->stride, bytes);
        for (int32_t x = left; y >= area.y && y < area.y + area.height && x < right; x++) {
            uint64_t noise = op->value.random
                                 ? random_mix(effect->noise_key + ((uint64_t)y << 32 | (uint32_t)x))
                                 : 0;
            for (size_t channel = 0; channel < channels; channel++)
                out[(size_t)(x - view.x) * channels + channel] =
                    (uint8_t)(op->value.random ? noise >> 8 * channel : op->value.colour[channel]);
        }
    }
}

static void put_fill(const struct op *op, size_t channels, uint8_t *out)
{
    for (size_t channel = 0; channel < channels; channel++)
        out[channel] = (uint8_t)op->fill[channel];
}

static int64_t to_fixed(double value)
{
    return (int64_t)floor(value * 65536 + 0.5);
}

/* In Pillow's fixed point, since its rounding decides which pixel is the nearest. */
static void affine_nearest(const struct op *op, const double *m, const struct pixels *in,
                           uint8_t *out)
{
    size_t channels = in->channels;
    int64_t x_step = to_fixed(m[0]), y_step = to_fixed(m[3]);
    for (int64_t y = 0; y < in->region.height; y++) {
        int64_t from_x = to_fixed(m[2] + m[0] * 0.5 + m[1] * 0.5) + y * to_fixed(m[1]);
        int64_t from_y = to_fixed(m[5] + m[3] * 0.5 + m[4] * 0.5) + y * to_fixed(m[4]);
        for (int32_t x = 0; x < in->region.width;
             x++, from_x += x_step, from_y += y_step, out += channels) {
            uint64_t column = (uint64_t)from_x >> 16, row = (uint64_t)from_y >> 16;
            if (column >= (uint64_t)in->region.width || row >= (uint64_t)in->region.height)
                put_fill(op, channels, out);
            else if (channels == 3)
                memcpy(out, in->data + row * in->stride + column * 3, 3);
            else
                *out = in->data[row * in->stride + column];
        }
    }
}

/* Between v[1] and v[2]. Pillow's cubic is sharper here than the one that it resizes with. */
static double interpolate(const double *v, double t, bool cubic)
{
    if (!cubic)
        return v[1] + (v[2] - v[1]) * t;
    return v[1] + t * (v[2] - v[0] +
                       t * (2 * (v[0] - v[1]) + v[2] - v[3] + t * (v[1] - v[0] - v[2] + v[3])));
}

static void sample_at(const struct pixels *in, double x, double y, bool cubic, uint8_t *out)
{
    int32_t left = (int32_t)floor(x), top = (int32_t)floor(y);
    for (size_t channel = 0; channel < in->channels; channel++) {
        double rows[4] = { 0 }, levels[4] = { 0 };
        for (int32_t j = !cubic; j < 3 + cubic; j++) {
            const uint8_t *row =
                in->data + (size_t)CLAMP(top + j - 1, 0, in->region.height - 1) * in->stride;
            for (int32_t i = !cubic; i < 3 + cubic; i++)
                levels[i] =
                    row[(size_t)CLAMP(left + i - 1, 0, in->region.width - 1) * in->channels +
                        channel];
            rows[j] = interpolate(levels, x - left, cubic);
        }
        out[channel] = (uint8_t)CLAMP(interpolate(rows, y - top, cubic), 0, 255);
    }
}

void affine_run(const struct op *op, const double *matrix, const struct pixels *in, uint8_t *out)
{
    if (op->interpolation == NEAREST) {
        affine_nearest(op, matrix, in, out);
        return;
    }
    for (int32_t y = 0; y < in->region.height; y++) {
        for (int32_t x = 0; x < in->region.width; x++, out += in->channels) {
            double from_x = matrix[0] * (x + 0.5) + matrix[1] * (y + 0.5) + matrix[2];
            double from_y = matrix[3] * (x + 0.5) + matrix[4] * (y + 0.5) + matrix[5];
            if (from_x < 0 || from_x >= in->region.width || from_y < 0 ||
                from_y >= in->region.height)
                put_fill(op, in->channels, out);
            else
                sample_at(in, from_x - 0.5, from_y - 0.5, op->interpolation == BICUBIC, out);
        }
    }
}
