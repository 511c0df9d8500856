/* Applies recipes to pixels. */
#pragma once
#include "echo/augment/recipe.h"

/* `image` covers the recipe's input, followed by PIXEL_SLACK readable bytes. Writes the result as
 * packed rows, and never reads `out`. Returns 0 or -ENOMEM. */
int augment_run(struct augmenter *augmenter, const struct recipe *recipe,
                const struct pixels *image, uint8_t *out);
/* With 0, frees all that the augmenter holds. */
void augmenter_trim(struct augmenter *augmenter, size_t keep_bytes);
