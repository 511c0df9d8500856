#include "echo/augment/draw_effects.h"

#include <math.h>

enum { ERASING_TRIES = 10 };

static struct effect by_amount(enum effect_kind kind, double amount)
{
    return (struct effect){ .kind = kind, .amount = amount };
}

static unsigned draw_jitter(const struct op *op, struct random *random, struct effect *effects)
{
    const struct {
        enum effect_kind kind;
        const double *range;
        double neutral;
    } parts[] = {
        { EFFECT_BRIGHTNESS, op->brightness, 1 },
        { EFFECT_CONTRAST, op->contrast, 1 },
        { EFFECT_SATURATION, op->saturation, 1 },
        { EFFECT_HUE, op->hue, 0 },
    };
    unsigned count = 0;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        const double *range = parts[i].range;
        if (range[0] == parts[i].neutral && range[1] == parts[i].neutral)
            continue;
        uint64_t place = random_below(random, count + 1);
        if (place < count)
            effects[count] = effects[place];
        effects[place] = by_amount(parts[i].kind, random_between(random, range[0], range[1]));
        count++;
    }
    return count;
}

static struct effect affine(double a, double b, double c, double d, double e, double f)
{
    return (struct effect){ .kind = EFFECT_AFFINE, .matrix = { a, b, c, d, e, f } };
}

static struct effect rotation(double degrees, int32_t width, int32_t height)
{
    double cosine = cos(degrees * M_PI / 180), sine = -sin(degrees * M_PI / 180);
    double x = width / 2.0, y = height / 2.0;
    return affine(cosine, sine, x - cosine * x - sine * y, -sine, cosine,
                  y + sine * x - cosine * y);
}

/* RandAugment's fourteen choices. Magnitudes are single precision there. Returns false for none. */
static bool draw_one_of_many(const struct op *op, int32_t width, int32_t height,
                             struct random *random, struct effect *effect)
{
    double level = (double)op->magnitude / (op->num_magnitude_bins - 1);
    uint64_t choice = random_below(random, 14);
    double signed_level = random_below(random, 2) ? -level : level;
    double shear = (float)(0.3 * signed_level), factor = 1.0 + (float)(0.9 * signed_level);
    double shift = 150.0 / 331 * signed_level;
    const struct effect choices[] = {
        affine(1, shear, 0, 0, 1, 0),
        affine(1, 0, 0, shear, 1, 0),
        affine(1, 0, -truncf((float)(shift * width)), 0, 1, 0),
        affine(1, 0, 0, 0, 1, -truncf((float)(shift * height))),
        rotation((float)(30 * signed_level), width, height),
        by_amount(EFFECT_BRIGHTNESS, factor),
        by_amount(EFFECT_SATURATION, factor),
        by_amount(EFFECT_CONTRAST, factor),
        by_amount(EFFECT_SHARPNESS, factor),
        by_amount(EFFECT_POSTERIZE, 8 - rint(4 * level)),
        by_amount(EFFECT_SOLARIZE, (float)(255 * (1 - level))),
        by_amount(EFFECT_AUTOCONTRAST, 0),
        by_amount(EFFECT_EQUALIZE, 0),
    };
    if (choice < COUNT_OF(choices))
        *effect = choices[choice];
    return choice < COUNT_OF(choices);
}

static unsigned draw_erasing(const struct op *op, int32_t width, int32_t height,
                             struct random *random, struct effect *effect)
{
    for (unsigned i = 0; i < ERASING_TRIES; i++) {
        double area = (double)width * height * random_between(random, op->scale[0], op->scale[1]);
        double ratio = exp(random_between(random, log(op->ratio[0]), log(op->ratio[1])));
        double tall = rint(sqrt(area * ratio)), wide = rint(sqrt(area / ratio));
        if (tall >= height || wide >= width)
            continue;
        int32_t y = (int32_t)random_below(random, (uint64_t)(height - tall) + 1);
        int32_t x = (int32_t)random_below(random, (uint64_t)(width - wide) + 1);
        *effect = (struct effect){ .kind = EFFECT_ERASE,
                                   .area = { x, y, (int32_t)wide, (int32_t)tall },
                                   .noise_key = random_next(random) };
        return 1;
    }
    return 0;
}

unsigned draw_effects(const struct op *op, int32_t width, int32_t height, struct random *random,
                      struct effect *effects)
{
    unsigned count = 0;
    if (random_between(random, 0, 1) >= op->p)
        return 0;
    switch (op->kind) {
    case OP_COLOR_JITTER:
        return draw_jitter(op, random, effects);
    case OP_RANDOM_ERASING:
        return draw_erasing(op, width, height, random, effects);
    case OP_RAND_AUGMENT:
        for (unsigned i = 0; i < op->num_ops; i++)
            count += draw_one_of_many(op, width, height, random, &effects[count]);
        return count;
    case OP_GRAYSCALE:
        *effects = by_amount(EFFECT_SATURATION, 0);
        return 1;
    case OP_SOLARIZE:
        *effects = by_amount(EFFECT_SOLARIZE, op->threshold);
        return 1;
    default:
        *effects = by_amount(EFFECT_BLUR, random_between(random, op->sigma[0], op->sigma[1]));
        return 1;
    }
}
