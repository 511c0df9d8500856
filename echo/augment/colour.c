/* The effects that map each pixel's colour to another. */
#include <math.h>
#include <string.h>

#include "echo/augment/effect.h"

enum { LEVELS = 256, RUN_PIXELS = 256 };

static const uint8_t *row_of(const struct pixels *in, size_t y)
{
    return in->data + y * in->stride;
}

/* Changes one row by an amount, and for some effects about a level. */
typedef void change_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                        double amount, int level);

/* A null change copies. */
static bool change_rows(const struct effect_call *call, change_row *change, int level)
{
    size_t bytes = (size_t)call->in.region.width * call->in.channels;
    size_t rows = (size_t)call->in.region.height;
    if (call->in.stride == bytes) {
        bytes *= rows;
        rows = 1;
    }
    for (size_t y = 0; y < rows; y++) {
        if (change)
            change(row_of(&call->in, y), call->out + y * bytes, bytes, call->effect->amount, level);
        else
            memcpy(call->out + y * bytes, row_of(&call->in, y), bytes);
    }
    return true;
}

VECTORISED static void blend_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                 double factor, int base)
{
    for (size_t i = 0; i < bytes; i++)
        out[i] = blend_levels(base, in[i], (float)factor);
}

static bool brighten(const struct effect_call *call)
{
    return change_rows(call, blend_row, 0);
}

const struct effect_type brightness_effect = { brighten, false };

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

static bool change_contrast(const struct effect_call *call)
{
    return change_rows(call, blend_row, mean_grey(&call->in));
}

const struct effect_type contrast_effect = { change_contrast, true };

VECTORISED static void solarize_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                    double amount, int first_inverted)
{
    (void)amount;
    for (size_t i = 0; i < bytes; i++)
        out[i] = (uint8_t)(in[i] >= (uint8_t)first_inverted ? ~in[i] : in[i]);
}

static bool solarize(const struct effect_call *call)
{
    int first_inverted = (int)ceil(call->effect->amount);
    return change_rows(call, first_inverted < LEVELS ? solarize_row : NULL, first_inverted);
}

const struct effect_type solarize_effect = { solarize, false };

/* timm's SolarizeAdd. The amount is at most 128, so no level overflows. */
VECTORISED static void lift_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                double amount, int first_kept)
{
    uint8_t lift = (uint8_t)amount;
    for (size_t i = 0; i < bytes; i++)
        out[i] = (uint8_t)(in[i] + (in[i] < (uint8_t)first_kept ? lift : 0));
}

static bool lift_dark_half(const struct effect_call *call)
{
    return change_rows(call, lift_row, LEVELS / 2);
}

const struct effect_type lift_effect = { lift_dark_half, false };

VECTORISED static void posterize_row(const uint8_t *restrict in, uint8_t *restrict out,
                                     size_t bytes, double bits, int level)
{
    (void)level;
    uint8_t kept = (uint8_t)(0xff00 >> (int)bits);
    for (size_t i = 0; i < bytes; i++)
        out[i] = in[i] & kept;
}

static bool posterize(const struct effect_call *call)
{
    return change_rows(call, posterize_row, 0);
}

const struct effect_type posterize_effect = { posterize, false };

VECTORISED static void saturate_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                                    double factor, int level)
{
    (void)level;
    for (size_t x = 0; x < bytes / 3; x++) {
        int grey = pixel_luma(in + 3 * x);
        for (size_t channel = 0; channel < 3; channel++)
            out[3 * x + channel] = blend_levels(grey, in[3 * x + channel], (float)factor);
    }
}

static bool saturate(const struct effect_call *call)
{
    return change_rows(call, call->in.channels == 3 ? saturate_row : NULL, 0);
}

const struct effect_type saturation_effect = { saturate, false };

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

static void shift_hue_row(const uint8_t *restrict in, uint8_t *restrict out, size_t bytes,
                          double turns, int level)
{
    (void)level;
    int hues[RUN_PIXELS], saturations[RUN_PIXELS], values[RUN_PIXELS];
    for (size_t x = 0; x < bytes / 3; x += RUN_PIXELS) {
        size_t count = MIN(bytes / 3 - x, (size_t)RUN_PIXELS);
        to_hsv(in + 3 * x, count, hues, saturations, values);
        from_hsv(hues, saturations, values, count, (int)(turns * 255), out + 3 * x);
    }
}

static bool shift_hue(const struct effect_call *call)
{
    return change_rows(call, call->in.channels == 3 ? shift_hue_row : NULL, 0);
}

const struct effect_type hue_effect = { shift_hue, false };

static void fill_table(bool equalize, const uint64_t *counts, uint64_t pixels, uint8_t *table)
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
        if (equalize && step)
            mapped = (int64_t)(below / step);
        else if (!equalize && high > low)
            mapped = (int64_t)(level * scale - low * scale);
        table[level] = (uint8_t)CLAMP(mapped, 0, 255);
    }
}

/* Byte i of a row counts in lane i % LANES, so that equal neighbours don't wait for each other. */
enum { LANES = 6 };

static void count_levels(const struct pixels *in, uint32_t counts[LANES][LEVELS])
{
    size_t bytes = (size_t)in->region.width * in->channels;
    for (size_t y = 0; y < (size_t)in->region.height; y++) {
        const uint8_t *row = row_of(in, y);
        size_t i = 0;
        for (; i + LANES <= bytes; i += LANES)
            for (size_t lane = 0; lane < LANES; lane++)
                counts[lane][row[i + lane]]++;
        for (; i < bytes; i++)
            counts[i % LANES][row[i]]++;
    }
}

static bool spread_levels(const struct effect_call *call)
{
    const struct pixels *in = &call->in;
    size_t channels = in->channels, bytes = (size_t)in->region.width * channels;
    uint32_t lanes[LANES][LEVELS] = { 0 };
    uint8_t tables[3][LEVELS];
    count_levels(in, lanes);
    for (size_t channel = 0; channel < 3; channel++) {
        uint64_t counts[LEVELS] = { 0 };
        for (size_t lane = channel % channels; lane < LANES; lane += channels)
            for (size_t level = 0; level < LEVELS; level++)
                counts[level] += lanes[lane][level];
        fill_table(call->effect->type == &equalize_effect, counts, region_bytes(in->region, 1),
                   tables[channel]);
    }
    for (size_t y = 0; y < (size_t)in->region.height; y++) {
        const uint8_t *restrict row = row_of(in, y);
        uint8_t *restrict out = call->out + y * bytes;
        size_t i = 0;
        for (; i + 3 <= bytes; i += 3)
            for (size_t channel = 0; channel < 3; channel++)
                out[i + channel] = tables[channel][row[i + channel]];
        for (; i < bytes; i++)
            out[i] = tables[0][row[i]];
    }
    return true;
}

const struct effect_type autocontrast_effect = { spread_levels, true };
const struct effect_type equalize_effect = { spread_levels, true };
