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
};

enum op_kind {
    OP_RANDOM_RESIZED_CROP,
    OP_RESIZE,
    OP_CENTER_CROP,
    OP_RANDOM_CROP,
    OP_FLIP,
    OP_COLOR_JITTER,
    OP_GRAYSCALE,
    OP_GAUSSIAN_BLUR,
    OP_SOLARIZE,
    OP_RAND_AUGMENT,
    OP_IOU_CROP,
    OP_RANDOM_ERASING,
};
enum interpolation { BILINEAR, BICUBIC, NEAREST };
enum padding_mode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC };

struct op {
    uint32_t kind;
    uint32_t size[2]; /* height and width; a width of 0 makes the height resize's short side */
    uint32_t max_size;
    uint32_t interpolation;
    bool antialias;
    double scale[2], ratio[2];
    uint32_t padding[4]; /* left, top, right, bottom */
    uint32_t padding_mode;
    uint32_t fill[3];
    bool pad_if_needed;
    double p;
    double brightness[2], contrast[2], saturation[2], hue[2];
    uint32_t kernel_size[2]; /* width and height */
    double sigma[2], threshold;
    uint32_t num_ops, magnitude, num_magnitude_bins, trials;
    struct op_options {
        unsigned count;
        double values[MAX_IOU_OPTIONS];
    } sampler_options;
    struct op_value {
        uint32_t colour[3];
        bool random;
    } value;
};

struct op_list {
    bool given;
    const char *preset; /* its name, where the operations came from one */
    unsigned count;
    struct op ops[MAX_OPS];
};
