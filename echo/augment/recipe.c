#include "echo/augment/recipe.h"

#include <math.h>

#include "echo/augment/boxes.h"

enum { CROP_TRIES = 10 };

static void append(struct recipe *recipe, struct stage stage)
{
    stage.in_width = recipe->width;
    stage.in_height = recipe->height;
    recipe->stages[recipe->count++] = stage;
    recipe->width = stage.frame.width;
    recipe->height = stage.frame.height;
    if (recipe->boxes)
        boxes_follow(recipe->boxes, &stage);
}

static void add_stage(struct recipe *recipe, enum stage_kind kind, const struct op *op,
                      struct region frame)
{
    bool same_size = frame.width == recipe->width && frame.height == recipe->height;
    if (kind == STAGE_FLIP || !same_size || frame.x || frame.y)
        append(recipe, (struct stage){ .kind = kind, .op = op, .frame = frame });
}

static void add_effects(struct recipe *recipe, const struct op *op, struct random *random)
{
    struct effect effects[MAX_OP_EFFECTS];
    struct region frame = { 0, 0, recipe->width, recipe->height };
    unsigned count = draw_effects(op, frame.width, frame.height, random, effects);
    for (unsigned i = 0; i < count; i++)
        append(recipe, (struct stage){
                           .kind = STAGE_EFFECT, .op = op, .frame = frame, .effect = effects[i] });
}

static void add_resize(struct recipe *recipe, const struct op *op, int64_t width, int64_t height)
{
    add_stage(recipe, STAGE_RESIZE, op, (struct region){ 0, 0, (int32_t)width, (int32_t)height });
}

static void add_padding(struct recipe *recipe, const struct op *op, int32_t left, int32_t top,
                        int32_t right, int32_t bottom)
{
    add_stage(recipe, STAGE_PAD, op,
              (struct region){ -left, -top, recipe->width + left + right,
                               recipe->height + top + bottom });
}

static struct region place_at_random(const struct recipe *recipe, int32_t width, int32_t height,
                                     struct random *random)
{
    int32_t y = (int32_t)random_below(random, (uint64_t)(recipe->height - height) + 1);
    int32_t x = (int32_t)random_below(random, (uint64_t)(recipe->width - width) + 1);
    return (struct region){ x, y, width, height };
}

static struct region choose_resized_crop(const struct recipe *recipe, const struct op *op,
                                         struct random *random)
{
    double full_width = recipe->width, full_height = recipe->height;
    for (unsigned i = 0; i < CROP_TRIES; i++) {
        double area = full_width * full_height * random_between(random, op->scale[0], op->scale[1]);
        double ratio = exp(random_between(random, log(op->ratio[0]), log(op->ratio[1])));
        double width = rint(sqrt(area * ratio)), height = rint(sqrt(area / ratio));
        if (width >= 1 && width <= full_width && height >= 1 && height <= full_height)
            return place_at_random(recipe, (int32_t)width, (int32_t)height, random);
    }
    int32_t width = recipe->width, height = recipe->height;
    if (full_width / full_height < op->ratio[0])
        height = (int32_t)MAX(rint(full_width / op->ratio[0]), 1);
    else if (full_width / full_height > op->ratio[1])
        width = (int32_t)MAX(rint(full_height * op->ratio[1]), 1);
    return (struct region){ (recipe->width - width) / 2, (recipe->height - height) / 2, width,
                            height };
}

static int draw_resize(struct recipe *recipe, const struct op *op, struct error *err)
{
    if (op->size[1]) {
        add_resize(recipe, op, op->size[1], op->size[0]);
        return 0;
    }
    bool upright = recipe->width <= recipe->height;
    int64_t short_side = op->size[0];
    int64_t long_side =
        short_side * MAX(recipe->width, recipe->height) / MIN(recipe->width, recipe->height);
    if (op->max_size && long_side > op->max_size) {
        short_side = MAX(op->max_size * short_side / long_side, 1);
        long_side = op->max_size;
    }
    if (long_side > INT32_MAX / 2)
        return fail(err, EINVAL, "resize would make this %dx%d image too long; set its max_size",
                    recipe->width, recipe->height);
    add_resize(recipe, op, upright ? short_side : long_side, upright ? long_side : short_side);
    return 0;
}

static void draw_center_crop(struct recipe *recipe, const struct op *op)
{
    int32_t width = (int32_t)op->size[1], height = (int32_t)op->size[0];
    int32_t narrow_by = MAX(width - recipe->width, 0), low_by = MAX(height - recipe->height, 0);
    add_padding(recipe, op, narrow_by / 2, low_by / 2, (narrow_by + 1) / 2, (low_by + 1) / 2);
    add_stage(recipe, STAGE_CROP, op,
              (struct region){ (int32_t)rint((recipe->width - width) / 2.0),
                               (int32_t)rint((recipe->height - height) / 2.0), width, height });
}

static int draw_random_crop(struct recipe *recipe, const struct op *op, struct random *random,
                            struct error *err)
{
    int32_t width = (int32_t)op->size[1], height = (int32_t)op->size[0];
    add_padding(recipe, op, (int32_t)op->padding[0], (int32_t)op->padding[1],
                (int32_t)op->padding[2], (int32_t)op->padding[3]);
    int32_t narrow_by = MAX(width - recipe->width, 0), low_by = MAX(height - recipe->height, 0);
    if ((narrow_by || low_by) && !op->pad_if_needed)
        return fail(err, EINVAL,
                    "random_crop takes %dx%d, but with its padding the image is only %dx%d; "
                    "set pad_if_needed, or resize first",
                    width, height, recipe->width, recipe->height);
    add_padding(recipe, op, narrow_by, low_by, narrow_by, low_by);
    add_stage(recipe, STAGE_CROP, op, place_at_random(recipe, width, height, random));
    return 0;
}

static int draw_op(struct recipe *recipe, const struct op *op, struct random *random,
                   struct error *err)
{
    switch ((enum op_kind)op->kind) {
    case OP_RANDOM_RESIZED_CROP:
        add_stage(recipe, STAGE_CROP, op, choose_resized_crop(recipe, op, random));
        add_resize(recipe, op, op->size[1], op->size[0]);
        break;
    case OP_RESIZE:
        return draw_resize(recipe, op, err);
    case OP_CENTER_CROP:
        draw_center_crop(recipe, op);
        break;
    case OP_RANDOM_CROP:
        return draw_random_crop(recipe, op, random, err);
    case OP_FLIP:
        if (random_between(random, 0, 1) < op->p)
            add_stage(recipe, STAGE_FLIP, op,
                      (struct region){ 0, 0, recipe->width, recipe->height });
        break;
    case OP_IOU_CROP:
        add_stage(recipe, STAGE_CROP, op,
                  boxes_choose_crop(recipe->boxes, op, recipe->width, recipe->height, random));
        break;
    default:
        add_effects(recipe, op, random);
    }
    return 0;
}

/* Never empty, so an image is decoded, and judged, even where a crop holds only padding. */
static struct region padded_input(const struct stage *stage, struct region shifted)
{
    if (stage->op->padding_mode == PAD_REFLECT || stage->op->padding_mode == PAD_SYMMETRIC)
        return (struct region){ 0, 0, stage->in_width, stage->in_height };
    int32_t x = CLAMP(shifted.x, 0, stage->in_width - 1);
    int32_t y = CLAMP(shifted.y, 0, stage->in_height - 1);
    return (struct region){ x, y, CLAMP(shifted.x + shifted.width, 1, stage->in_width) - x,
                            CLAMP(shifted.y + shifted.height, 1, stage->in_height) - y };
}

struct resize stage_resize(const struct stage *stage)
{
    return (struct resize){ .in_width = stage->in_width,
                            .in_height = stage->in_height,
                            .out_width = stage->frame.width,
                            .out_height = stage->frame.height,
                            .window = stage->window,
                            .interpolation = stage->op->interpolation };
}

static struct region stage_input(const struct stage *stage)
{
    struct region input = stage->window;
    if (stage->kind == STAGE_RESIZE) {
        struct resize resize = stage_resize(stage);
        return resize_input(&resize);
    }
    if (stage->kind == STAGE_EFFECT)
        return effect_is_local(&stage->effect) ? input : stage->frame;
    if (stage->kind == STAGE_FLIP) {
        input.x = stage->in_width - input.x - input.width;
        return input;
    }
    input.x += stage->frame.x;
    input.y += stage->frame.y;
    return stage->kind == STAGE_PAD ? padded_input(stage, input) : input;
}

uint64_t recipe_key(uint64_t seed, uint64_t pass, uint64_t sample, unsigned use, const char *field)
{
    uint64_t key = random_key(random_key(seed, RANDOM_AUGMENT), pass);
    return random_key_text(random_key(random_key(key, sample), use), field);
}

int recipe_draw(struct recipe *recipe, const struct op_list *list, unsigned first, unsigned end,
                int32_t width, int32_t height, struct boxes *boxes, uint64_t key, struct error *err)
{
    recipe->boxes = boxes;
    recipe->width = width;
    recipe->height = height;
    recipe->count = 0;
    for (unsigned i = first; i < end; i++) {
        struct random random = { random_key(key, i) };
        TRY(draw_op(recipe, &list->ops[i], &random, err));
    }
    recipe->input = (struct region){ 0, 0, recipe->width, recipe->height };
    for (unsigned i = recipe->count; i--;) {
        struct stage *stage = &recipe->stages[i];
        stage->window = recipe->input;
        recipe->input = stage->input = stage_input(stage);
    }
    return 0;
}

unsigned ops_until_size_is_fixed(const struct op_list *list)
{
    for (unsigned i = 0; i < list->count; i++)
        if (list->ops[i].size[1])
            return i + 1;
    return 0;
}
