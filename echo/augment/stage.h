/* Operations are drawn into stages, which have no randomness left. A stage's type says what it
 * reads, what it writes and where it puts a box. A mask goes through the same stages as its image,
 * with another interpolation and fill. */
#pragma once
#include "echo/augment/effect.h"
#include "echo/augment/resize.h"

/* Working memory for stages. It belongs to one thread. */
struct augmenter {
    struct resizer resizer;
    struct scratch stage_outputs[2], effect_output, effect_rows;
};

struct box {
    double left, top, right, bottom;
    uint32_t origin; /* its place among the sample's boxes, for its labels to follow */
};

struct stage {
    const struct stage_type *type;
    const struct op *op;
    enum interpolation interpolation;
    uint8_t fill[3];
    int32_t in_width, in_height;
    struct region frame;  /* the result's size, and for crop and pad its place on the input */
    struct region window; /* the part of the result that later stages need */
    struct region input;  /* the part of the input that the window needs */
    union {
        struct effect effect;
        double matrix[6]; /* of a warp, from a place in the result to one in the input */
    };
};

struct stage_type {
    /* Finds the stage's input from its window. */
    struct region (*input)(const struct stage *stage);
    /* Writes the window as packed rows, right to left with `mirror`, and never reads `out`. `in`
     * holds exactly the input. Returns 0 or -ENOMEM. Null for a stage that only changes which
     * pixels the one before it writes. */
    int (*apply)(struct augmenter *augmenter, const struct stage *stage, const struct pixels *in,
                 bool mirror, uint8_t *out);
    /* Null for a stage that moves nothing, which masks and paired images leave out. */
    struct box (*move_box)(const struct stage *stage, struct box box);
};

extern const struct stage_type crop_stage, flip_stage, vertical_flip_stage, pad_stage, resize_stage,
    warp_stage, effect_stage;

/* What a recipe without stages does. */
void copy_pixels(const struct pixels *in, bool mirror, uint8_t *out);
