/* Each stage's input is exactly the window of the one before. So a crop has nothing left to do,
 * and a flip is just the previous stage written right to left. */
#include "echo/augment/augment.h"

/* Passes over crops and flips, and returns whether they leave the pixels mirrored. */
static bool skip_views(const struct recipe *recipe, unsigned *next)
{
    bool mirror = false;
    for (; *next < recipe->count && !recipe->stages[*next].type->apply; ++*next)
        mirror ^= recipe->stages[*next].type == &flip_stage;
    return mirror;
}

/* A null stage copies. */
static int run_stage(struct augmenter *augmenter, const struct stage *stage,
                     const struct pixels *in, bool mirror, uint8_t *out)
{
    if (stage)
        return stage->type->apply(augmenter, stage, in, mirror, out);
    copy_pixels(in, mirror, out);
    return 0;
}

int augment_run(struct augmenter *augmenter, const struct recipe *recipe,
                const struct pixels *image, uint8_t *out)
{
    struct pixels in = pixels_view(image, recipe->input);
    const struct stage *stage = NULL;
    for (unsigned next = 0, side = 0;; stage = &recipe->stages[next++], side ^= 1) {
        bool mirror = skip_views(recipe, &next);
        if (next == recipe->count)
            return run_stage(augmenter, stage, &in, mirror, out);
        if (!stage && !mirror)
            continue;
        struct region region = recipe->stages[next].input;
        uint8_t *result = scratch_get(&augmenter->stage_outputs[side],
                                      region_bytes(region, in.channels) + PIXEL_SLACK);
        if (!result)
            return -ENOMEM;
        TRY(run_stage(augmenter, stage, &in, mirror, result));
        in = pixels_packed(result, region, in.channels);
    }
}

void augmenter_trim(struct augmenter *augmenter, size_t keep_bytes)
{
    resizer_trim(&augmenter->resizer, keep_bytes);
    scratch_trim(&augmenter->stage_outputs[0], keep_bytes);
    scratch_trim(&augmenter->stage_outputs[1], keep_bytes);
    scratch_trim(&augmenter->effect_output, keep_bytes);
    scratch_trim(&augmenter->effect_rows, keep_bytes);
}
