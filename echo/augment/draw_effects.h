/* Makes the random choices of the operations that keep an image's size. */
#pragma once
#include "base/random.h"
#include "echo/augment/effect.h"

enum { MAX_OP_EFFECTS = MAX_RAND_OPS };

/* Returns how many effects it wrote. */
unsigned draw_effects(const struct op *op, int32_t width, int32_t height, struct random *random,
                      struct effect *effects);
