/* The operations of `augment`, as plain data. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
    MAX_OPS = 16,
    MAX_RAND_OPS = 8,
    MAX_IOU_OPTIONS = 16,
    MAX_KERNEL = 255,
    MAX_SIDE = 16384, /* of an operation's output */
    TIMM_CONFIG_BYTES = 80,
};

/* Each line makes OP_NAME, and asks for `name_row` in config/augment_settings.c and `draw_name` in
 * echo/augment/. So an operation that lacks either doesn't compile. */
#define OPERATIONS(X)                                                                              \
    X(RANDOM_RESIZED_CROP, random_resized_crop)                                                    \
    X(RESIZE, resize)                                                                              \
    X(CENTER_CROP, center_crop)                                                                    \
    X(RANDOM_CROP, random_crop)                                                                    \
    X(FLIP, flip)                                                                                  \
    X(COLOR_JITTER, color_jitter)                                                                  \
    X(GRAYSCALE, grayscale)                                                                        \
    X(GAUSSIAN_BLUR, gaussian_blur)                                                                \
    X(SOLARIZE, solarize)                                                                          \
    X(RAND_AUGMENT, rand_augment)                                                                  \
    X(IOU_CROP, iou_crop)                                                                          \
    X(RANDOM_ERASING, random_erasing)                                                              \
    X(VERTICAL_FLIP, vertical_flip)                                                                \
    X(ROTATION, rotation)                                                                          \
    X(AFFINE, affine)                                                                              \
    X(PAD, pad)                                                                                    \
    X(LETTERBOX, letterbox)                                                                        \
    X(TRIVIAL_AUGMENT, trivial_augment)                                                            \
    X(AUTO_AUGMENT, auto_augment)                                                                  \
    X(TIMM_RAND_AUGMENT, timm_rand_augment)

#define OP_ENUMERATOR(NAME, name) OP_##NAME,
enum op_kind { OPERATIONS(OP_ENUMERATOR) OP_KINDS };

enum op_trait {
    OP_MOVES = 1 << 0,       /* may move pixels, and with them boxes and masks */
    OP_RESIZES = 1 << 1,     /* resamples to another size */
    OP_ANY_SIZE = 1 << 2,    /* the result's size depends on the draw */
    OP_NEEDS_BOXES = 1 << 3, /* the draw looks at the sample's boxes */
};

enum interpolation {
    BILINEAR,
    BICUBIC,
    NEAREST,
    BILINEAR_OR_BICUBIC, /* a draw picks one */
    LANCZOS,
    /* How torchvision samples a mask. Its resize takes a pixel's corner, where Pillow takes the
     * centre, and it rounds in single precision. */
    MASK_NEAREST,
    MASK_NEAREST_EXACT,
};
enum padding_mode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC };
enum auto_policy { POLICY_IMAGENET, POLICY_CIFAR10, POLICY_SVHN };
enum paint { PAINT_COLOUR, PAINT_UNIFORM, PAINT_NORMAL };

/* What a string such as "rand-m9-mstd0.5-inc1" says. */
struct timm_config {
    char text[TIMM_CONFIG_BYTES];
    double magnitude, deviation, most, layers, chance, increasing;
    bool weighted;
};

struct op {
    uint32_t kind;
    unsigned traits;
    uint32_t size[2]; /* height and width; a width of 0 makes the height resize's short side */
    uint32_t max_size;
    uint32_t interpolation;
    bool antialias;
    double scale[2], ratio[2];
    uint32_t padding[4]; /* left, top, right, bottom */
    uint32_t padding_mode;
    uint32_t fill[3];
    bool pad_if_needed, expand, scale_up, centred;
    double p;
    double brightness[2], contrast[2], saturation[2], hue[2];
    uint32_t kernel_size[2]; /* width and height */
    double sigma[2], threshold;
    uint32_t num_ops, magnitude, num_magnitude_bins, trials, policy;
    double degrees[2], shear[4]; /* ranges; shear's is across, then down */
    struct op_point {
        bool given;
        double x, y;
    } translate, center;
    struct op_options {
        unsigned count;
        double values[MAX_IOU_OPTIONS];
    } sampler_options;
    struct op_value {
        uint32_t colour[3];
        enum paint paint;
    } value;
    struct timm_config config;
};

struct op_list {
    bool given;
    const char *preset; /* its name, where the operations came from one */
    unsigned count;
    struct op ops[MAX_OPS];
};

/* Whether any of the operations from `first` on has the trait. */
static inline bool ops_have(const struct op_list *list, unsigned first, enum op_trait trait)
{
    for (unsigned i = first; i < list->count; i++)
        if (list->ops[i].traits & trait)
            return true;
    return false;
}
