#include "config/augment_settings.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

static const char *const op_names[] = {
    "random_resized_crop",
    "resize",
    "center_crop",
    "random_crop",
    "flip",
    "color_jitter",
    "grayscale",
    "gaussian_blur",
    "solarize",
    "rand_augment",
    "iou_crop",
    "random_erasing",
    NULL,
};
static const char *const interpolation_names[] = { "bilinear", "bicubic", NULL };
static const char *const warping_names[] = { "bilinear", "bicubic", "nearest", NULL };
static const char *const padding_mode_names[] = { "constant", "edge", "reflect", "symmetric",
                                                  NULL };

static const char *const preset_names[] = { "imagenet", "cifar", "ssd", NULL };
static const char *const preset_ops[][2] = {
    { [MODE_TRAIN] = "[{\"op\": \"random_resized_crop\", \"size\": 224}, {\"op\": \"flip\"}]",
      [MODE_EVAL] =
          "[{\"op\": \"resize\", \"size\": 256}, {\"op\": \"center_crop\", \"size\": 224}]" },
    { [MODE_TRAIN] =
          "[{\"op\": \"random_crop\", \"size\": 32, \"padding\": 4}, {\"op\": \"flip\"}]",
      [MODE_EVAL] = "[]" },
    { [MODE_TRAIN] = "[\"iou_crop\", {\"op\": \"resize\", \"size\": [300, 300]}, \"flip\", "
                     "{\"op\": \"color_jitter\", \"brightness\": 0.125, \"contrast\": 0.5, "
                     "\"saturation\": 0.5, \"hue\": 0.05}]",
      [MODE_EVAL] = "[{\"op\": \"resize\", \"size\": [300, 300]}]" },
};

/* Parses one number, or a list of 1 to `most` numbers. Returns how many. */
static int parse_counts(const struct setting *setting, json_t *value, uint32_t *out, size_t most,
                        const char *path, struct error *err)
{
    size_t count = json_is_array(value) ? json_array_size(value) : 1;
    if (!count || count > most)
        return setting_refuse(path, value, err, "a number, or a list of at most %zu", most);
    for (size_t i = 0; i < count; i++)
        TRY(setting_count.parse(setting, json_is_array(value) ? json_array_get(value, i) : value,
                                &out[i], path, err));
    return (int)count;
}

static json_t *show_counts(const uint32_t *values, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

static int parse_sides(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    return parse_counts(setting, value, out, 2, path, err);
}

static json_t *show_sides(const struct setting *setting, const void *in)
{
    const uint32_t *sides = in;
    return sides[1] ? show_counts(sides, 2) : setting_count.show(setting, in);
}

static int parse_padding(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    uint32_t *sides = out;
    int count = parse_counts(setting, value, sides, 4, path, err);
    if (count == 3)
        return setting_refuse(path, value, err, "1, 2 or 4 numbers");
    for (int i = count; count > 0 && i < 4; i++)
        sides[i] = sides[i % count];
    return count;
}

static json_t *show_padding(const struct setting *setting, const void *in)
{
    (void)setting;
    return show_counts(in, 4);
}

static int parse_colour(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    uint32_t *colour = out;
    int count = parse_counts(setting, value, colour, 3, path, err);
    if (count == 2)
        return setting_refuse(path, value, err, "1 or 3 numbers");
    if (count == 1)
        colour[1] = colour[2] = colour[0];
    return count;
}

static json_t *show_colour(const struct setting *setting, const void *in)
{
    (void)setting;
    return show_counts(in, 3);
}

static int parse_range(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    double *range = out;
    for (size_t i = 0; i < 2 && json_array_size(value) == 2; i++)
        TRY(setting_real.parse(setting, json_array_get(value, i), &range[i], path, err));
    if (json_array_size(value) != 2 || range[0] > range[1])
        return setting_refuse(path, value, err, "two numbers, the lower one first");
    return 0;
}

static json_t *show_range(const struct setting *setting, const void *in)
{
    const double *range = in;
    return json_pack("[oo]", setting_real.show(setting, &range[0]),
                     setting_real.show(setting, &range[1]));
}

/* One number is a distance from the neutral amount, which is 0 for hue and else 1. */
static int parse_jitter(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    double *range = out, distance, neutral = setting->min < 0 ? 0 : 1;
    if (json_is_array(value))
        return parse_range(setting, value, out, path, err);
    TRY(setting_real.parse(&(struct setting){ .max = setting->max - neutral }, value, &distance,
                           path, err));
    range[0] = setting_round(MAX(neutral - distance, setting->min));
    range[1] = setting_round(neutral + distance);
    return 0;
}

static int parse_sigma(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    json_auto_t *pair = json_is_array(value) ? json_incref(value) : json_pack("[OO]", value, value);
    return parse_range(setting, pair, out, path, err);
}

static int parse_options(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    struct op_options *options = out;
    if (!json_array_size(value) || json_array_size(value) > MAX_IOU_OPTIONS)
        return setting_refuse(path, value, err, "a list of 1 to %d overlaps", MAX_IOU_OPTIONS);
    for (; options->count < json_array_size(value); options->count++)
        TRY(setting_real.parse(setting, json_array_get(value, options->count),
                               &options->values[options->count], path, err));
    return 0;
}

static json_t *show_options(const struct setting *setting, const void *in)
{
    const struct op_options *options = in;
    json_t *list = json_array();
    for (unsigned i = 0; i < options->count; i++)
        json_array_append_new(list, setting_real.show(setting, &options->values[i]));
    return list;
}

static int parse_paint(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    struct op_value *paint = out;
    paint->random = json_is_string(value) && !strcasecmp(json_string_value(value), "random");
    return paint->random ? 0 : parse_colour(setting, value, paint->colour, path, err);
}

static json_t *show_paint(const struct setting *setting, const void *in)
{
    const struct op_value *paint = in;
    return paint->random ? json_string("random") : show_colour(setting, paint->colour);
}

static const char numbers_schema[] = "{\"type\": [\"number\", \"string\", \"array\"], \"items\": "
                                     "{\"type\": [\"number\", \"string\"]}}";
static const struct setting_type jitter = { parse_jitter, show_range, numbers_schema, NULL };
static const struct setting_type sigma = { parse_sigma, show_range, numbers_schema, NULL };
static const struct setting_type options = { parse_options, show_options, numbers_schema, NULL };
static const struct setting_type paint = { parse_paint, show_paint, numbers_schema, NULL };
static const struct setting_type sides = { parse_sides, show_sides, numbers_schema, NULL };
static const struct setting_type padding = { parse_padding, show_padding, numbers_schema, NULL };
static const struct setting_type colour = { parse_colour, show_colour, numbers_schema, NULL };
static const struct setting_type range = { parse_range, show_range, numbers_schema, NULL };

/* clang-format off */
#define AT(member) #member, offsetof(struct op, member)
#define KIND { "op", offsetof(struct op, kind), &setting_choice, .choices = op_names, .flags = REQUIRED }
#define SIZE { AT(size), &sides, NULL, 1, MAX_SIDE, .flags = REQUIRED }
#define CHANCE(fallback) { AT(p), &setting_real, fallback, 0, .max = 1 }
#define FILTER \
    { AT(interpolation), &setting_choice, "\"bilinear\"", .choices = interpolation_names }, \
    { AT(antialias), &setting_boolean, .fallback = "true" }

static const struct setting *const op_tables[] = {
    [OP_RANDOM_RESIZED_CROP] = (const struct setting[]){
        KIND, SIZE,
        { AT(scale), &range, "[0.08, 1]", 0, .max = 100 },
        { AT(ratio), &range, "[0.75, 1.3333333333333333]", 0.001, .max = 1000 },
        FILTER, { 0 } },
    [OP_RESIZE] = (const struct setting[]){
        KIND, SIZE,
        { AT(max_size), &setting_count, NULL, 1, MAX_SIDE, .flags = ZERO_IS_NULL },
        FILTER, { 0 } },
    [OP_CENTER_CROP] = (const struct setting[]){ KIND, SIZE, { 0 } },
    [OP_RANDOM_CROP] = (const struct setting[]){
        KIND, SIZE,
        { AT(padding), &padding, "0", 0, .max = MAX_SIDE },
        { AT(pad_if_needed), &setting_boolean, .fallback = "false" },
        { AT(fill), &colour, "0", 0, .max = 255 },
        { AT(padding_mode), &setting_choice, "\"constant\"", .choices = padding_mode_names },
        { 0 } },
    [OP_FLIP] = (const struct setting[]){ KIND, CHANCE("0.5"), { 0 } },
    [OP_COLOR_JITTER] = (const struct setting[]){
        KIND,
        { AT(brightness), &jitter, "0", 0, .max = 100 },
        { AT(contrast), &jitter, "0", 0, .max = 100 },
        { AT(saturation), &jitter, "0", 0, .max = 100 },
        { AT(hue), &jitter, "0", -0.5, .max = 0.5 },
        CHANCE("1"), { 0 } },
    [OP_GRAYSCALE] = (const struct setting[]){ KIND, CHANCE("0.1"), { 0 } },
    [OP_GAUSSIAN_BLUR] = (const struct setting[]){
        KIND,
        { AT(kernel_size), &sides, NULL, 1, MAX_KERNEL, .flags = REQUIRED },
        { AT(sigma), &sigma, "[0.1, 2]", 0.001, .max = 1000 },
        CHANCE("1"), { 0 } },
    [OP_SOLARIZE] = (const struct setting[]){
        KIND, { AT(threshold), &setting_real, NULL, 0, 256, .flags = REQUIRED }, CHANCE("0.5"), { 0 } },
    [OP_RAND_AUGMENT] = (const struct setting[]){
        KIND,
        { AT(num_ops), &setting_count, "2", 0, .max = MAX_RAND_OPS },
        { AT(magnitude), &setting_count, "9", 0, .max = 999 },
        { AT(num_magnitude_bins), &setting_count, "31", 2, .max = 1000 },
        { AT(interpolation), &setting_choice, "\"nearest\"", .choices = warping_names },
        { AT(fill), &colour, "0", 0, .max = 255 },
        CHANCE("1"), { 0 } },
    [OP_IOU_CROP] = (const struct setting[]){
        KIND,
        { "min_scale", offsetof(struct op, scale[0]), &setting_real, "0.3", 0, .max = 1 },
        { "max_scale", offsetof(struct op, scale[1]), &setting_real, "1", 0, .max = 1 },
        { "min_aspect_ratio", offsetof(struct op, ratio[0]), &setting_real, "0.5", 0, .max = 1000 },
        { "max_aspect_ratio", offsetof(struct op, ratio[1]), &setting_real, "2", 0, .max = 1000 },
        { AT(sampler_options), &options, "[0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]", 0, .max = 1 },
        { AT(trials), &setting_count, "40", 1, .max = 1000 },
        { 0 } },
    [OP_RANDOM_ERASING] = (const struct setting[]){
        KIND, CHANCE("0.5"),
        { AT(scale), &range, "[0.02, 0.33]", 0, .max = 1 },
        { AT(ratio), &range, "[0.3, 3.3]", 0.001, .max = 1000 },
        { AT(value), &paint, "[124, 116, 104]", 0, .max = 255 },
        { 0 } },
};
/* clang-format on */

static int check_op(struct op *op, const char *path, struct error *err)
{
    bool resizes = op->kind == OP_RESIZE || op->kind == OP_RANDOM_RESIZED_CROP;
    if (resizes && !op->antialias)
        return fail(err, EINVAL, "%s.antialias: resizing is always antialiased; leave it out",
                    path);
    if (op->max_size && (op->size[1] || op->max_size <= op->size[0]))
        return fail(err, EINVAL, "%s.max_size: goes with a single size, and must exceed it", path);
    if (op->kind != OP_RESIZE && !op->size[1])
        op->size[1] = op->size[0];
    if (!op->kernel_size[1])
        op->kernel_size[1] = op->kernel_size[0];
    if (op->kind == OP_GAUSSIAN_BLUR && !(op->kernel_size[0] & op->kernel_size[1] & 1))
        return fail(err, EINVAL, "%s.kernel_size: want odd numbers", path);
    if (op->kind == OP_RAND_AUGMENT && op->magnitude >= op->num_magnitude_bins)
        return fail(err, EINVAL, "%s.magnitude: want less than num_magnitude_bins, which is %u",
                    path, op->num_magnitude_bins);
    if (op->scale[0] > op->scale[1] || op->ratio[0] > op->ratio[1])
        return fail(err, EINVAL, "%s: a minimum is above its maximum", path);
    return 0;
}

/* An operation is an object, or just its name. */
static int parse_op(json_t *value, struct op *op, const char *path, struct error *err)
{
    json_auto_t *object =
        json_is_string(value) ? json_pack("{sO}", "op", value) : json_incref(value);
    json_t *kind = json_object_get(object, "op");
    if (!kind)
        return setting_refuse(path, value, err, "an object such as {\"op\": \"flip\"}");
    char kind_path[PATH_BYTES];
    setting_path(kind_path, path, "op");
    TRY(setting_choice.parse(op_tables[0], kind, &op->kind, kind_path, err));
    TRY(settings_parse(op_tables[op->kind], object, op, path, err));
    return check_op(op, path, err);
}

static int parse_ops(json_t *value, struct op_list *list, const char *path, struct error *err)
{
    if (!json_is_array(value) || json_array_size(value) > MAX_OPS)
        return setting_refuse(path, value, err, "a preset, or a list of at most %d operations",
                              MAX_OPS);
    for (list->count = 0; list->count < json_array_size(value); list->count++) {
        char op_path[PATH_BYTES];
        snprintf(op_path, sizeof op_path, "%.200s[%u]", path, list->count);
        TRY(parse_op(json_array_get(value, list->count), &list->ops[list->count], op_path, err));
    }
    for (unsigned i = list->count; i-- && !list->ops[i].size[1];)
        if (list->ops[i].kind == OP_IOU_CROP)
            return fail(err, EINVAL,
                        "%s[%u]: iou_crop gives any size; follow it with resize to [height, width]",
                        path, i);
    return 0;
}

static int parse_augment(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    (void)setting;
    struct op_list *list = out;
    list->given = true;
    if (!json_is_string(value))
        return parse_ops(value, list, path, err);
    uint32_t preset;
    TRY(setting_choice.parse(&(struct setting){ .choices = preset_names }, value, &preset, path,
                             err));
    list->preset = preset_names[preset];
    return 0;
}

static json_t *show_augment(const struct setting *setting, const void *in)
{
    (void)setting;
    const struct op_list *list = in;
    if (!list->given)
        return json_null();
    if (list->preset)
        return json_string(list->preset);
    json_t *ops = json_array();
    for (unsigned i = 0; i < list->count; i++)
        json_array_append_new(ops, settings_show(op_tables[list->ops[i].kind], &list->ops[i], 0));
    return ops;
}

json_t *augment_settings_describe(void)
{
    json_t *op = settings_describe_kinds(op_tables, COUNT_OF(op_tables), "op", op_names);
    json_array_append_new(json_object_get(op, "anyOf"), setting_describe_choice(op_tables[0]));
    return json_pack("{s[o{ss si so}]}", "anyOf",
                     setting_describe_choice(&(struct setting){ .choices = preset_names }), "type",
                     "array", "maxItems", MAX_OPS, "items", op);
}

const struct setting_type setting_augment = { parse_augment, show_augment,
                                              "{\"$ref\": \"#/components/schemas/Augment\"}",
                                              NULL };

int augment_expand_preset(struct op_list *list, enum stream_mode mode, struct error *err)
{
    for (size_t i = 0; preset_names[i]; i++) {
        if (list->preset != preset_names[i])
            continue;
        json_auto_t *ops = json_loads(preset_ops[i][mode], 0, NULL);
        return ops ? parse_ops(ops, list, list->preset, err) : fail_memory(err);
    }
    return 0;
}
