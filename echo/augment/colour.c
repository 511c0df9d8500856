/* The effects that map each pixel's colour to another. */
#include <string.h>

#include "echo/augment/effect.h"

enum { LEVELS = 256, RUN_PIXELS = 256 };

static const uint8_t *row_of(const struct pixels *in, size_t y)
{
    return in->data + y * in->stride;
}

VECTORISED static void blend_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                 int base, float factor)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = blend_levels(base, in[i], factor);
}

VECTORISED static void mask_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                uint8_t kept_bits, int invert_from)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = (uint8_t)(in[i] >= invert_from ? ~in[i] : in[i]) & kept_bits;
}

VECTORISED static void saturate_row(const uint8_t *restrict in, uint8_t *restrict out, size_t width,
                                    float factor)
{
    for (size_t x = 0; x < width; x++) {
        int grey = pixel_luma(in + 3 * x);
        for (size_t channel = 0; channel < 3; channel++)
            out[3 * x + channel] = blend_levels(grey, in[3 * x + channel], factor);
    }
}

/* The mix of float and double is Pillow's. One step of hue moves a channel by up to six levels. */
VECTORISED static void to_hsv(const uint8_t *restrict in, size_t width, int *restrict hues,
                              int *restrict saturations, int *restrict values)
{
    for (size_t x = 0; x < width; x++) {
        int r = in[3 * x], g = in[3 * x + 1], b = in[3 * x + 2];
        int most = MAX(r, MAX(g, b)), spread = most - MIN(r, MIN(g, b));
        int sector = r == most ? 0 : g == most ? 2 : 4;
        int rising = r == most ? b : g == most ? r : g, falling = r == most ? g : g == most ? b : r;
        float divisor = (float)MAX(spread, 1);
        float sixths = (float)((double)sector + (float)(most - rising) / divisor -
                               (float)(most - falling) / divisor);
        double turns = sixths / 6.0 + 1;
        hues[x] = (int)((float)(turns - (int)turns) * 255.0);
        saturations[x] = (int)((float)spread / (float)MAX(most, 1) * 255.0);
        values[x] = most;
    }
}

VECTORISED static void from_hsv(const int *restrict hues, const int *restrict saturations,
                                const int *restrict values, size_t width, int shift,
                                uint8_t *restrict out)
{
    for (size_t x = 0; x < width; x++) {
        int sixths = ((hues[x] + shift) & 255) * 6, v = values[x];
        for (int channel = 0; channel < 3; channel++) {
            /* A channel is full for a third of the circle, least for another, and ramps between. */
            int place = sixths + (5 - 2 * channel) * 255;
            place -= place >= 6 * 255 ? 6 * 255 : 0;
            int drop = CLAMP(MIN(place, 4 * 255 - place), 0, 255);
            out[3 * x + (size_t)channel] =
                (uint8_t)((v * (65025 - saturations[x] * drop) + 32512) / 65025);
        }
    }
}

static void shift_hue_row(const uint8_t *in, uint8_t *out, size_t width, int shift)
{
    int hues[RUN_PIXELS], saturations[RUN_PIXELS], values[RUN_PIXELS];
    for (size_t x = 0; x < width; x += RUN_PIXELS) {
        size_t count = MIN(width - x, (size_t)RUN_PIXELS);
        to_hsv(in + 3 * x, count, hues, saturations, values);
        from_hsv(hues, saturations, values, count, shift, out + 3 * x);
    }
}

VECTORISED static int mean_grey(const struct pixels *in)
{
    uint64_t sum = 0, width = (size_t)in->region.width, pixels = region_bytes(in->region, 1);
    for (size_t y = 0; y < (size_t)in->region.height; y++) {
        const uint8_t *row = row_of(in, y);
        for (size_t x = 0; in->channels == 3 && x < width; x++)
            sum += pixel_luma(row + 3 * x);
        for (size_t x = 0; in->channels == 1 && x < width; x++)
            sum += row[x];
    }
    return (int)((2 * sum + pixels) / (2 * pixels));
}

static void fill_table(enum effect_kind kind, const uint64_t *counts, uint64_t pixels,
                       uint8_t *table)
{
    int low = 0, high = LEVELS - 1;
    while (low < high && !counts[low])
        low++;
    while (high > low && !counts[high])
        high--;
    uint64_t step = (pixels - counts[high]) / 255, below = step / 2;
    double scale = 255.0 / MAX(high - low, 1);
    for (int level = 0; level < LEVELS; below += counts[level++]) {
        int64_t mapped = level;
        if (kind == EFFECT_EQUALIZE && step)
            mapped = (int64_t)(below / step);
        else if (kind == EFFECT_AUTOCONTRAST && high > low)
            mapped = (int64_t)(level * scale - low * scale);
        table[level] = (uint8_t)CLAMP(mapped, 0, 255);
    }
}

static void spread_levels(enum effect_kind kind, const struct pixels *in, uint8_t *out)
{
    size_t channels = in->channels, bytes = (size_t)in->region.width * channels;
    for (size_t channel = 0; channel < channels; channel++) {
        uint64_t counts[LEVELS] = { 0 };
        uint8_t table[LEVELS];
        for (size_t y = 0; y < (size_t)in->region.height; y++)
            for (size_t i = channel; i < bytes; i += channels)
                counts[row_of(in, y)[i]]++;
        fill_table(kind, counts, region_bytes(in->region, 1), table);
        for (size_t y = 0; y < (size_t)in->region.height; y++) {
            const uint8_t *row = row_of(in, y);
            for (size_t i = channel; i < bytes; i += channels)
                out[y * bytes + i] = table[row[i]];
        }
    }
}

void colour_run(const struct effect *effect, const struct pixels *in, uint8_t *out)
{
    enum effect_kind kind = effect->kind;
    if (kind == EFFECT_AUTOCONTRAST || kind == EFFECT_EQUALIZE) {
        spread_levels(kind, in, out);
        return;
    }
    size_t width = (size_t)in->region.width, bytes = width * in->channels;
    int base = kind == EFFECT_CONTRAST ? mean_grey(in) : 0, whole = (int)effect->amount;
    for (size_t y = 0; y < (size_t)in->region.height; y++, out += bytes) {
        const uint8_t *row = row_of(in, y);
        if (kind == EFFECT_BRIGHTNESS || kind == EFFECT_CONTRAST)
            blend_row(row, out, bytes, base, (float)effect->amount);
        else if (kind == EFFECT_SOLARIZE)
            mask_row(row, out, bytes, 0xff, whole + (whole < effect->amount));
        else if (kind == EFFECT_POSTERIZE)
            mask_row(row, out, bytes, (uint8_t)(0xff00 >> whole), LEVELS);
        else if (in->channels == 1)
            memcpy(out, row, bytes);
        else if (kind == EFFECT_SATURATION)
            saturate_row(row, out, width, (float)effect->amount);
        else
            shift_hue_row(row, out, width, (int)(effect->amount * 255));
    }
}
