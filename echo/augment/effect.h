/* An effect changes an image and keeps its size. Results are those of torchvision on Pillow
 * images, and the same on every instruction set. */
#pragma once
#include "base/array.h"
#include "base/pixels.h"
#include "config/stream_config.h"

enum effect_kind {
    /* These need only the pixels that they write. */
    EFFECT_BRIGHTNESS,
    EFFECT_SATURATION,
    EFFECT_HUE,
    EFFECT_SOLARIZE,
    EFFECT_POSTERIZE,
    EFFECT_ERASE,
    /* These need the whole image. */
    EFFECT_CONTRAST,
    EFFECT_AUTOCONTRAST,
    EFFECT_EQUALIZE,
    EFFECT_SHARPNESS,
    EFFECT_BLUR,
    EFFECT_AFFINE,
};

struct effect {
    enum effect_kind kind;
    union {
        double amount;    /* a factor, hue shift, threshold, number of bits or sigma */
        double matrix[6]; /* from a place in the result to one in the input */
        struct {
            struct region area;
            uint64_t noise_key;
        };
    };
};

static inline bool effect_is_local(const struct effect *effect)
{
    return effect->kind < EFFECT_CONTRAST;
}

/* Each writes `in`'s region to `out` as packed rows, and never reads `out`. */
void colour_run(const struct effect *effect, const struct pixels *in, uint8_t *out);
void sharpen_run(double factor, const struct pixels *in, uint8_t *out);
/* Returns false when memory runs out. */
bool blur_run(const struct op *op, double sigma, const struct pixels *in, uint8_t *out,
              struct scratch *scratch);
void erase_run(const struct op *op, const struct effect *effect, const struct pixels *in,
               uint8_t *out);
void affine_run(const struct op *op, const double *matrix, const struct pixels *in, uint8_t *out);

/* Pillow's blend, which truncates. */
static inline uint8_t blend_levels(int from, int to, float factor)
{
    int level = (int)((float)from + factor * (float)(to - from));
    return (uint8_t)CLAMP(level, 0, 255);
}
