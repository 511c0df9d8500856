#include "config/augment_settings.h"

#include <stdio.h>

#include "config/op_parameters.h"

#define OP_NAME(NAME, name) #name,
static const char *const op_names[] = { OPERATIONS(OP_NAME) NULL };
static const char *const resizing_names[] = { "bilinear", "bicubic", "nearest",
                                              "random",   "lanczos", NULL };
static const char *const warping_names[] = { "bilinear", "bicubic", "nearest", "random", NULL };
static const char *const policy_names[] = { "imagenet", "cifar10", "svhn", NULL };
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

struct op_row {
    const struct setting *parameters;
    unsigned traits;
    /* Checks the parameters together, and fills in what they imply. May be null. */
    int (*check)(struct op *op, const char *path, struct error *err);
};

static int check_size(struct op *op, const char *path, struct error *err)
{
    (void)path, (void)err;
    op->size[1] = op->size[1] ? op->size[1] : op->size[0];
    return 0;
}

static int check_resize(struct op *op, const char *path, struct error *err)
{
    if (!op->antialias)
        return fail(err, EINVAL, "%s.antialias: resizing is always antialiased; leave it out",
                    path);
    if (op->max_size && (op->size[1] || op->max_size <= op->size[0]))
        return fail(err, EINVAL, "%s.max_size: goes with a single size, and must exceed it", path);
    return 0;
}

static int check_resized_crop(struct op *op, const char *path, struct error *err)
{
    TRY(check_resize(op, path, err));
    return check_size(op, path, err);
}

static int check_blur(struct op *op, const char *path, struct error *err)
{
    op->kernel_size[1] = op->kernel_size[1] ? op->kernel_size[1] : op->kernel_size[0];
    if (!(op->kernel_size[0] & op->kernel_size[1] & 1))
        return fail(err, EINVAL, "%s.kernel_size: want odd numbers", path);
    return 0;
}

static int check_rand_augment(struct op *op, const char *path, struct error *err)
{
    if (op->magnitude >= op->num_magnitude_bins)
        return fail(err, EINVAL, "%s.magnitude: want less than num_magnitude_bins, which is %u",
                    path, op->num_magnitude_bins);
    return 0;
}

static int check_iou_crop(struct op *op, const char *path, struct error *err)
{
    if (op->scale[0] > op->scale[1] || op->ratio[0] > op->ratio[1])
        return fail(err, EINVAL, "%s: a minimum is above its maximum", path);
    return 0;
}

static int check_rotation(struct op *op, const char *path, struct error *err)
{
    if (op->expand && op->center.given)
        return fail(err, EINVAL, "%s.center: expand turns about the middle; leave one out", path);
    bool one_angle = op->degrees[0] == op->degrees[1] && op->p == 1;
    op->traits |= op->expand && !one_angle ? OP_ANY_SIZE : 0;
    return 0;
}

/* clang-format off */
#define AT(member) #member, offsetof(struct op, member)
#define KIND { "op", offsetof(struct op, kind), &setting_choice, .choices = op_names, .flags = REQUIRED }
#define PARAMETERS(...) .parameters = (const struct setting[]){ KIND, __VA_ARGS__, { 0 } }
#define SIZE { AT(size), &parameter_sides, NULL, 1, MAX_SIDE, .flags = REQUIRED }
#define CHANCE(fallback) { AT(p), &setting_real, fallback, 0, .max = 1 }
#define FILL(fallback) { AT(fill), &parameter_colour, fallback, 0, .max = 255 }
#define RESIZING { AT(interpolation), &setting_choice, "\"bilinear\"", .choices = resizing_names }
#define ANTIALIAS { AT(antialias), &setting_boolean, .fallback = "true" }
#define WARPING(fallback) { AT(interpolation), &setting_choice, "\"" fallback "\"", .choices = warping_names }
#define PADDING_MODE { AT(padding_mode), &setting_choice, "\"constant\"", .choices = padding_mode_names }
#define BINS { AT(num_magnitude_bins), &setting_count, "31", 2, .max = 1000 }
#define CENTER { AT(center), &parameter_point, NULL, -MAX_SIDE, .max = MAX_SIDE }
#define IMAGENET_MEAN "[124, 116, 104]"

static const struct op_row random_resized_crop_row = {
    PARAMETERS(SIZE,
               { AT(scale), &parameter_range, "[0.08, 1]", 0, .max = 100 },
               { AT(ratio), &parameter_range, "[0.75, 1.3333333333333333]", 0.001, .max = 1000 },
               RESIZING, ANTIALIAS),
    .traits = OP_MOVES | OP_RESIZES, .check = check_resized_crop };
static const struct op_row resize_row = {
    PARAMETERS(SIZE, { AT(max_size), &setting_count, NULL, 1, MAX_SIDE, .flags = ZERO_IS_NULL },
               RESIZING, ANTIALIAS),
    .traits = OP_MOVES | OP_RESIZES, .check = check_resize };
static const struct op_row center_crop_row = {
    PARAMETERS(SIZE), .traits = OP_MOVES, .check = check_size };
static const struct op_row random_crop_row = {
    PARAMETERS(SIZE,
               { AT(padding), &parameter_padding, "0", 0, .max = MAX_SIDE },
               { AT(pad_if_needed), &setting_boolean, .fallback = "false" },
               FILL("0"), PADDING_MODE),
    .traits = OP_MOVES, .check = check_size };
static const struct op_row flip_row = { PARAMETERS(CHANCE("0.5")), .traits = OP_MOVES };
static const struct op_row color_jitter_row = {
    PARAMETERS({ AT(brightness), &parameter_jitter, "0", 0, .max = 100 },
               { AT(contrast), &parameter_jitter, "0", 0, .max = 100 },
               { AT(saturation), &parameter_jitter, "0", 0, .max = 100 },
               { AT(hue), &parameter_jitter, "0", -0.5, .max = 0.5 },
               CHANCE("1")) };
static const struct op_row grayscale_row = { PARAMETERS(CHANCE("0.1")) };
static const struct op_row gaussian_blur_row = {
    PARAMETERS({ AT(kernel_size), &parameter_sides, NULL, 1, MAX_KERNEL, .flags = REQUIRED },
               { AT(sigma), &parameter_sigma, "[0.1, 2]", 0.001, .max = 1000 },
               CHANCE("1")),
    .check = check_blur };
static const struct op_row solarize_row = {
    PARAMETERS({ AT(threshold), &setting_real, NULL, 0, 256, .flags = REQUIRED }, CHANCE("0.5")) };
static const struct op_row rand_augment_row = {
    PARAMETERS({ AT(num_ops), &setting_count, "2", 0, .max = MAX_RAND_OPS },
               { AT(magnitude), &setting_count, "9", 0, .max = 999 },
               BINS, WARPING("nearest"), FILL("0"), CHANCE("1")),
    .traits = OP_MOVES, .check = check_rand_augment };
static const struct op_row iou_crop_row = {
    PARAMETERS({ "min_scale", offsetof(struct op, scale[0]), &setting_real, "0.3", 0, .max = 1 },
               { "max_scale", offsetof(struct op, scale[1]), &setting_real, "1", 0, .max = 1 },
               { "min_aspect_ratio", offsetof(struct op, ratio[0]), &setting_real, "0.5", 0, .max = 1000 },
               { "max_aspect_ratio", offsetof(struct op, ratio[1]), &setting_real, "2", 0, .max = 1000 },
               { AT(sampler_options), &parameter_options, "[0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]", 0, .max = 1 },
               { AT(trials), &setting_count, "40", 1, .max = 1000 }),
    .traits = OP_MOVES | OP_ANY_SIZE | OP_NEEDS_BOXES, .check = check_iou_crop };
static const struct op_row random_erasing_row = {
    PARAMETERS(CHANCE("0.5"),
               { AT(scale), &parameter_range, "[0.02, 0.33]", 0, .max = 1 },
               { AT(ratio), &parameter_range, "[0.3, 3.3]", 0.001, .max = 1000 },
               { AT(value), &parameter_paint, IMAGENET_MEAN, 0, .max = 255 }) };
static const struct op_row vertical_flip_row = { PARAMETERS(CHANCE("0.5")), .traits = OP_MOVES };
static const struct op_row rotation_row = {
    PARAMETERS({ AT(degrees), &parameter_angles, NULL, -360, 360, .flags = REQUIRED },
               WARPING("nearest"), { AT(expand), &setting_boolean, .fallback = "false" },
               CENTER, FILL("0"), CHANCE("1")),
    .traits = OP_MOVES, .check = check_rotation };
static const struct op_row affine_row = {
    PARAMETERS({ AT(degrees), &parameter_angles, "0", -360, .max = 360 },
               { AT(translate), &parameter_point, NULL, 0, .max = 1 },
               { AT(scale), &parameter_range, "[1, 1]", 0.01, .max = 100 },
               { AT(shear), &parameter_shear, "0", -89, .max = 89 },
               WARPING("nearest"), CENTER, FILL("0"), CHANCE("1")),
    .traits = OP_MOVES };
static const struct op_row pad_row = {
    PARAMETERS({ AT(padding), &parameter_padding, NULL, 0, MAX_SIDE, .flags = REQUIRED },
               FILL("0"), PADDING_MODE),
    .traits = OP_MOVES };
static const struct op_row letterbox_row = {
    PARAMETERS(SIZE, RESIZING, FILL("114"),
               { AT(scale_up), &setting_boolean, .fallback = "true" },
               { "center", offsetof(struct op, centred), &setting_boolean, .fallback = "true" }),
    .traits = OP_MOVES | OP_RESIZES, .check = check_size };
static const struct op_row trivial_augment_row = {
    PARAMETERS(BINS, WARPING("nearest"), FILL("0"), CHANCE("1")), .traits = OP_MOVES };
static const struct op_row auto_augment_row = {
    PARAMETERS({ AT(policy), &setting_choice, "\"imagenet\"", .choices = policy_names },
               WARPING("nearest"), FILL("0"), CHANCE("1")),
    .traits = OP_MOVES };
static const struct op_row timm_rand_augment_row = {
    PARAMETERS({ AT(config), &parameter_timm_config, "\"rand-m9-mstd0.5-inc1\"", .max = TIMM_CONFIG_BYTES - 1 },
               WARPING("random"), FILL(IMAGENET_MEAN), CHANCE("1")),
    .traits = OP_MOVES };
/* clang-format on */

#define OP_ROW(NAME, name) &name##_row,
static const struct op_row *const rows[] = { OPERATIONS(OP_ROW) };
static const struct setting kind_setting = KIND;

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
    TRY(setting_choice.parse(&kind_setting, kind, &op->kind, kind_path, err));
    const struct op_row *row = rows[op->kind];
    TRY(settings_parse(row->parameters, object, op, path, err));
    op->traits = row->traits;
    return row->check ? row->check(op, path, err) : 0;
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
    return 0;
}

int augment_check_size(const struct op_list *list, struct error *err)
{
    for (unsigned i = list->count; i-- && !list->ops[i].size[1];)
        if (list->ops[i].traits & OP_ANY_SIZE)
            return fail(err, EINVAL,
                        "augment[%u]: %s gives any size; follow it with resize to [height, width], "
                        "or make the field ragged",
                        i, op_names[list->ops[i].kind]);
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
        json_array_append_new(ops,
                              settings_show(rows[list->ops[i].kind]->parameters, &list->ops[i], 0));
    return ops;
}

json_t *augment_settings_describe(void)
{
    const struct setting *tables[OP_KINDS];
    for (size_t i = 0; i < OP_KINDS; i++)
        tables[i] = rows[i]->parameters;
    json_t *op = settings_describe_kinds(tables, OP_KINDS, "op", op_names);
    json_array_append_new(json_object_get(op, "anyOf"), setting_describe_choice(&kind_setting));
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
