#include "echo/augment/boxes.h"

/* torchvision tries for ever, which hangs where no option can be met. */
enum { MAX_PICKS = 100 };

void boxes_clip(struct boxes *boxes, int32_t width, int32_t height)
{
    size_t kept = 0;
    for (size_t i = 0; i < boxes->count; i++) {
        struct box box = boxes->all[i];
        box = (struct box){ MAX(box.left, 0), MAX(box.top, 0), MIN(box.right, width),
                            MIN(box.bottom, height), box.origin };
        if ((float)box.right > (float)box.left && (float)box.bottom > (float)box.top)
            boxes->all[kept++] = box;
    }
    boxes->count = kept;
}

void boxes_follow(struct boxes *boxes, const struct stage *stage)
{
    for (size_t i = 0; stage->type->move_box && i < boxes->count; i++)
        boxes->all[i] = stage->type->move_box(stage, boxes->all[i]);
    boxes_clip(boxes, stage->frame.width, stage->frame.height);
}

static bool holds_centre(struct region crop, const struct box *box)
{
    double x = (box->left + box->right) / 2, y = (box->top + box->bottom) / 2;
    return crop.x < x && x < crop.x + crop.width && crop.y < y && y < crop.y + crop.height;
}

/* The best overlap of a box that the crop would keep, or -1 if it would keep none. */
static double best_overlap(const struct boxes *boxes, struct region crop)
{
    double best = -1;
    for (const struct box *box = boxes->all; box < boxes->all + boxes->count; box++) {
        if (!holds_centre(crop, box))
            continue;
        double shared = (MIN(box->right, crop.x + crop.width) - MAX(box->left, crop.x)) *
                        (MIN(box->bottom, crop.y + crop.height) - MAX(box->top, crop.y));
        double both =
            (box->right - box->left) * (box->bottom - box->top) + (double)crop.width * crop.height;
        best = MAX(best, shared / (both - shared));
    }
    return best;
}

static bool try_crop(const struct op *op, int32_t width, int32_t height, struct random *random,
                     struct region *crop)
{
    crop->width = (int32_t)(width * random_between(random, op->scale[0], op->scale[1]));
    crop->height = (int32_t)(height * random_between(random, op->scale[0], op->scale[1]));
    crop->x = (int32_t)((width - crop->width) * random_between(random, 0, 1));
    crop->y = (int32_t)((height - crop->height) * random_between(random, 0, 1));
    return crop->width && crop->height && crop->width >= op->ratio[0] * crop->height &&
           crop->width <= op->ratio[1] * crop->height;
}

struct region boxes_choose_crop(struct boxes *boxes, const struct op *op, int32_t width,
                                int32_t height, struct random *random)
{
    for (unsigned pick = 0; boxes && boxes->count && pick < MAX_PICKS; pick++) {
        double least = op->sampler_options.values[random_below(random, op->sampler_options.count)];
        if (least >= 1)
            break;
        for (unsigned trial = 0; trial < op->trials; trial++) {
            struct region crop;
            if (!try_crop(op, width, height, random, &crop) || best_overlap(boxes, crop) < least)
                continue;
            size_t kept = 0;
            for (size_t i = 0; i < boxes->count; i++)
                if (holds_centre(crop, &boxes->all[i]))
                    boxes->all[kept++] = boxes->all[i];
            boxes->count = kept;
            return crop;
        }
    }
    return (struct region){ 0, 0, width, height };
}
