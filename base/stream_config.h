/* A stream's settings as plain data: api/ fills them in, and io/, echo/ and daemon/ obey them.
 * Enumerations are held as uint32_t, so that one table can parse them all. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

#include "base/array.h"

enum {
    MAX_FIELDS = 16,
    MAX_OPS = 16,
    MAX_SIDE = 16384, /* of an operation's output */
    MAX_FACTOR = 64,
    NAME_BYTES = 128,
    FACTOR_ONE = 1000000, /* factors are whole millionths, so the plan needs no floating point */
    FACTOR_AUTO = 0,
};

/* Where an image field comes from, unless it says otherwise. */
#define IMAGE_EXTENSIONS "jpg;jpeg;png;webp"

enum source_format { FORMAT_AUTO, FORMAT_WEBDATASET, FORMAT_FOLDER };
enum stream_mode { MODE_TRAIN, MODE_EVAL };
enum error_policy { ON_ERROR_SKIP, ON_ERROR_FAIL };
enum field_kind { FIELD_IMAGE, FIELD_INT, FIELD_FLOAT, FIELD_TEXT, FIELD_BYTES };
enum op_kind { OP_RANDOM_RESIZED_CROP, OP_RESIZE, OP_CENTER_CROP, OP_RANDOM_CROP, OP_FLIP };
enum interpolation { BILINEAR, BICUBIC };
enum padding_mode { PAD_CONSTANT, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC };
enum echo_schedule { SCHEDULE_SPACED, SCHEDULE_SHUFFLE };
enum echo_point { AFTER_READ, AFTER_DECODE, AFTER_CROP, AFTER_AUGMENT, AFTER_BATCH, POINT_AUTO };

/* Indexed by the enumerations above, and ended by a null. */
extern const char *const source_format_names[], *const stream_mode_names[];
extern const char *const echo_point_names[], *const echo_schedule_names[];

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
};

struct op_list {
    bool given;
    const char *preset; /* its name, where the operations came from one */
    unsigned count;
    struct op ops[MAX_OPS];
};

struct field_config {
    char name[NAME_BYTES], from[NAME_BYTES];
    uint32_t kind;
    int64_t offset;
    uint32_t channels;
    struct op_list augment; /* the field's own, or else the stream's */
};

struct echo_settings {
    uint32_t factor, point, buffer, schedule, max_factor;
};

enum echo_key {
    ECHO_FACTOR = 1 << 0,
    ECHO_POINT = 1 << 1,
    ECHO_BUFFER = 1 << 2,
    ECHO_SCHEDULE = 1 << 3,
    ECHO_MAX_FACTOR = 1 << 4,
    ECHO_ALL = (1 << 5) - 1,
};

/* A change of some echo settings. */
struct echo_patch {
    unsigned keys;
    struct echo_settings values;
};

void echo_patch_apply(const struct echo_patch *patch, struct echo_settings *settings);
/* Returns the keys whose values differ. */
unsigned echo_settings_differ(const struct echo_settings *a, const struct echo_settings *b);

struct stream_config {
    struct strings source, classes;
    uint32_t format, mode, order, on_error;
    uint32_t batch_size, epoch_steps;
    int64_t seed;
    unsigned field_count; /* 0: as the first samples have them */
    struct field_config fields[MAX_FIELDS];
    struct op_list augment;
    uint64_t read_limit; /* 0: none */
    struct echo_settings echo;
};

void stream_config_free(struct stream_config *config);
