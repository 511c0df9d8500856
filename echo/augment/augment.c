/* Each stage's input is exactly the window of the one before. So a crop has nothing left to do,
 * and a flip is just the previous stage written right to left. */
#include "echo/augment/augment.h"

#include <string.h>

static void copy_row(uint8_t *out, const uint8_t *in, size_t width, size_t channels, bool mirror)
{
    if (!mirror) {
        memcpy(out, in, width * channels);
    } else if (channels == 3) {
        for (size_t x = 0; x < width; x++)
            memcpy(out + 3 * x, in + 3 * (width - 1 - x), 3);
    } else {
        for (size_t x = 0; x < width; x++)
            out[x] = in[width - 1 - x];
    }
}

static void copy_pixels(const struct pixels *in, bool mirror, uint8_t *out)
{
    size_t width = (size_t)in->region.width;
    for (size_t y = 0; y < (size_t)in->region.height; y++)
        copy_row(out + y * width * in->channels, in->data + y * in->stride, width, in->channels,
                 mirror);
}

/* The coordinate that a padded image shows at `at`, or -1 for the fill colour. */
static int32_t padded_coordinate(int32_t at, int32_t size, enum padding_mode mode)
{
    if (at >= 0 && at < size)
        return at;
    if (mode == PAD_CONSTANT)
        return -1;
    if (mode == PAD_EDGE || size == 1)
        return CLAMP(at, 0, size - 1);
    int32_t edge_repeats = mode == PAD_SYMMETRIC, period = 2 * (size - 1 + edge_repeats);
    at = (at % period + period) % period;
    return at < size ? at : period - edge_repeats - at;
}

static void pad_row(const struct stage *stage, const struct pixels *in, const uint8_t *row,
                    bool mirror, uint8_t *out)
{
    size_t channels = in->channels;
    int32_t width = stage->window.width, left = stage->window.x + stage->frame.x;
    for (int32_t x = 0, run; x < width; x += run) {
        int32_t at = left + x;
        int32_t from = padded_coordinate(at, stage->in_width, stage->op->padding_mode);
        bool inside = row && at >= 0 && at < stage->in_width;
        run = inside ? MIN(width - x, stage->in_width - at) : 1;
        uint8_t *to = out + (size_t)(mirror ? width - x - run : x) * channels;
        if (row && from >= 0) {
            copy_row(to, row + (size_t)(from - stage->input.x) * channels, (size_t)run, channels,
                     mirror);
        } else {
            for (size_t channel = 0; channel < channels; channel++)
                to[channel] = (uint8_t)stage->op->fill[channel];
        }
    }
}

static void pad(const struct stage *stage, const struct pixels *in, bool mirror, uint8_t *out)
{
    for (int32_t y = 0; y < stage->window.height; y++) {
        int32_t from = padded_coordinate(stage->window.y + stage->frame.y + y, stage->in_height,
                                         stage->op->padding_mode);
        const uint8_t *row =
            from < 0 ? NULL : in->data + (size_t)(from - stage->input.y) * in->stride;
        pad_row(stage, in, row, mirror,
                out + (size_t)y * (size_t)stage->window.width * in->channels);
    }
}

/* Passes over crops and flips, and returns whether they leave the pixels mirrored. */
static bool skip_views(const struct recipe *recipe, unsigned *next)
{
    bool mirror = false;
    for (; *next < recipe->count; ++*next) {
        enum stage_kind kind = recipe->stages[*next].kind;
        if (kind != STAGE_CROP && kind != STAGE_FLIP)
            break;
        mirror ^= kind == STAGE_FLIP;
    }
    return mirror;
}

static int run_effect(struct augmenter *augmenter, const struct stage *stage,
                      const struct pixels *in, bool mirror, uint8_t *out)
{
    const struct effect *effect = &stage->effect;
    bool as_it_is = !mirror && !memcmp(&stage->window, &stage->input, sizeof stage->window);
    uint8_t *result =
        as_it_is ? out
                 : scratch_get(&augmenter->effect_output, region_bytes(in->region, in->channels));
    if (!result)
        return -ENOMEM;
    /* `in` counts from the corner of an earlier stage's image, where a crop lies between. */
    struct pixels placed = *in;
    placed.region = stage->input;
    if (effect->kind == EFFECT_ERASE)
        erase_run(stage->op, effect, &placed, result);
    else if (effect->kind == EFFECT_AFFINE)
        affine_run(stage->op, effect->matrix, &placed, result);
    else if (effect->kind == EFFECT_SHARPNESS)
        sharpen_run(effect->amount, &placed, result);
    else if (effect->kind != EFFECT_BLUR)
        colour_run(effect, &placed, result);
    else if (!blur_run(stage->op, effect->amount, &placed, result, &augmenter->blur_rows))
        return -ENOMEM;
    if (!as_it_is) {
        struct pixels whole = pixels_packed(result, stage->input, in->channels);
        struct pixels window = pixels_view(&whole, stage->window);
        copy_pixels(&window, mirror, out);
    }
    return 0;
}

/* A null stage copies. */
static int run_stage(struct augmenter *augmenter, const struct stage *stage,
                     const struct pixels *in, bool mirror, uint8_t *out)
{
    if (!stage) {
        copy_pixels(in, mirror, out);
    } else if (stage->kind == STAGE_EFFECT) {
        return run_effect(augmenter, stage, in, mirror, out);
    } else if (stage->kind == STAGE_PAD) {
        pad(stage, in, mirror, out);
    } else {
        struct resize resize = stage_resize(stage);
        resize.mirror = mirror;
        return resize_run(&augmenter->resizer, &resize, in, out);
    }
    return 0;
}

int augment_run(struct augmenter *augmenter, const struct recipe *recipe,
                const struct pixels *image, uint8_t *out)
{
    struct pixels in = pixels_view(image, recipe->input);
    const struct stage *stage = NULL;
    for (unsigned next = 0, turn = 0;; stage = &recipe->stages[next++], turn ^= 1) {
        bool mirror = skip_views(recipe, &next);
        if (next == recipe->count)
            return run_stage(augmenter, stage, &in, mirror, out);
        if (!stage && !mirror)
            continue;
        struct region region = recipe->stages[next].input;
        uint8_t *result = scratch_get(&augmenter->stage_outputs[turn],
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
    scratch_trim(&augmenter->blur_rows, keep_bytes);
}
