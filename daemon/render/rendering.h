/* What the two halves of rendering share: render.c makes images, and render_values.c the rest. */
#pragma once
#include "daemon/render/render.h"
#include "echo/augment/augment.h"
#include "echo/augment/boxes.h"
#include "io/codec/image.h"

struct renderer {
    struct image_decoder *decoder;
    struct augmenter augmenter;
    struct scratch pixels, crops, box_memory;
    size_t keep_bytes;
    struct sample sample;
    struct recipe recipe;
    struct boxes boxes;
};

/* One decoded image. A block of pixels starts with one of these for each decode. */
struct decoded {
    struct image_info info;
    struct pixels pixels;
};

/* The state of one call of render_run. */
struct rendering {
    struct renderer *renderer;
    struct render *render;
    const struct stream_spec *spec;
    struct kept *kept;
    struct error *err;
    const struct decoded *decoded; /* null until there are pixels */
    uint8_t *crops;                /* null until there are crops */
    /* The value of an image with boxes has its height and width as its shape. */
    const struct value *values;
    int64_t clock;
};

enum part { WHOLE, UP_TO_CROP, FROM_CROP };

/* Draws into the renderer's recipe and boxes. `info` has the size of the decoded image. */
int rendering_draw(struct rendering *rendering, const struct view *view, enum part part,
                   unsigned use, const struct image_info *info);
struct store_block *rendering_try_to_keep(struct rendering *rendering, size_t bytes);

void rendering_set_place(const struct rendering *rendering, const struct render_row *row,
                         unsigned field, struct wire_place place);
/* Writes all of a row but its images. */
int rendering_write_values(struct rendering *rendering, const struct render_row *row);
void rendering_keep_values(struct rendering *rendering);

static inline bool row_is_from_crops(const struct render_row *row)
{
    return row->point == AFTER_CROP && row->use;
}

/* The use whose random choices the row has. */
static inline unsigned row_output(const struct render_row *row)
{
    return row->point == AFTER_AUGMENT ? 0 : row->use;
}
