/* A recipe is one use's augmentation with every random choice made. Drawing it is pure and needs
 * only the image's size, so the region to decode is known before any pixel is. */
#pragma once
#include "base/error.h"
#include "base/pixels.h"
#include "echo/augment/draw_effects.h"
#include "echo/augment/resize.h"

struct boxes;

enum stage_kind { STAGE_CROP, STAGE_PAD, STAGE_RESIZE, STAGE_FLIP, STAGE_EFFECT };

struct stage {
    enum stage_kind kind;
    const struct op *op;
    int32_t in_width, in_height;
    struct region frame;  /* the result's size, and for crop and pad its place on the input */
    struct region window; /* the part of the result that later stages need */
    struct region input;  /* the part of the input that the window needs */
    struct effect effect;
};

struct recipe {
    int32_t width, height; /* of the result */
    struct region input;   /* the part of the image that it depends on */
    unsigned count;
    struct boxes *boxes; /* or null */
    struct stage stages[MAX_OPS * MAX_OP_EFFECTS];
};

struct resize stage_resize(const struct stage *stage);

uint64_t recipe_key(uint64_t seed, uint64_t pass, uint64_t sample, unsigned use, const char *field);
/* Draws operations [first, end) for an image of the given size. Fails if one can't apply to it.
 * The image's boxes, if it has any, become those of the result. */
int recipe_draw(struct recipe *recipe, const struct op_list *list, unsigned first, unsigned end,
                int32_t width, int32_t height, struct boxes *boxes, uint64_t key,
                struct error *err);
/* How many operations it takes to fix the size, or 0 if none does. */
unsigned ops_until_size_is_fixed(const struct op_list *list);
