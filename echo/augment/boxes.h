/* Bounding boxes on their way through a recipe. Each is clipped to the image, and dropped once it
 * has no area. */
#pragma once
#include "base/random.h"
#include "echo/augment/stage.h"

struct boxes {
    struct box *all;
    size_t count;
};

void boxes_clip(struct boxes *boxes, int32_t width, int32_t height);
void boxes_follow(struct boxes *boxes, const struct stage *stage);

/* Chooses SSD's crop, and drops the boxes whose centres lie outside it. With no box, or if no
 * crop fits, it is the whole image. */
struct region boxes_choose_crop(struct boxes *boxes, const struct op *op, int32_t width,
                                int32_t height, struct random *random);
