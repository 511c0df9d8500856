#include "config/field_settings.h"

#include <stdio.h>
#include <string.h>

#include "config/augment_settings.h"

static const char *const layout_names[] = { "xyxy", "xywh", "cxcywh", "yxyx", NULL };
static const char *const index_type_names[] = { "auto", "uint8", "uint16", NULL };
static const char *const mask_filter_names[] = { "nearest", "nearest_exact", NULL };

static int parse_pad(const struct setting *setting, json_t *value, void *out, const char *path,
                     struct error *err)
{
    struct field_pad *pad = out;
    pad->given = true;
    return setting_real.parse(setting, value, &pad->value, path, err);
}

static json_t *show_pad(const struct setting *setting, const void *in)
{
    const struct field_pad *pad = in;
    return pad->given ? setting_real.show(setting, &pad->value) : json_null();
}

static const struct setting_type pad = { parse_pad, show_pad,
                                         "{\"type\": [\"number\", \"string\"]}", NULL };

static int parse_default(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    (void)setting;
    AUTO_FREE char *number =
        json_is_number(value)
            ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(REAL_DIGITS))
            : NULL;
    const char *text = number ? number : json_string_value(value);
    if (!text || snprintf(out, NAME_BYTES, "=%s", text) >= NAME_BYTES)
        return setting_refuse(path, value, err, "a number or a short string");
    return 0;
}

static json_t *show_default(const struct setting *setting, const void *in)
{
    (void)setting;
    return *(const char *)in ? json_string((const char *)in + 1) : json_null();
}

static const struct setting_type fallback = { parse_default, show_default,
                                              "{\"type\": [\"number\", \"string\"]}", NULL };

/* clang-format off */
#define AT(member) #member, offsetof(struct field_config, member)
#define COMMON_ROWS \
    { AT(from), &setting_text, .max = NAME_BYTES - 1 }, \
    { "as", offsetof(struct field_config, kind), &setting_choice, .choices = field_kind_names, .flags = REQUIRED }, \
    { AT(folder), &setting_text, .max = FOLDER_BYTES - 1, .flags = SHOWN_IF_SET }
#define OF { AT(of), &setting_text, .max = NAME_BYTES - 1 }
#define DEFAULT { "default", offsetof(struct field_config, fallback), .type = &fallback }
#define MAX_BYTES { AT(max_bytes), &setting_size, NULL, 1, .flags = ZERO_IS_NULL }

static const struct setting string_table[] = { COMMON_ROWS, DEFAULT, MAX_BYTES, { 0 } };
static const struct setting *const tables[] = {
    [FIELD_IMAGE] = (const struct setting[]){
        COMMON_ROWS,
        { AT(channels), &setting_count, "3", 1, .max = 3 },
        { AT(exif), &setting_boolean, .fallback = "false" },
        { AT(augment), .type = &setting_augment },
        { AT(draft), &setting_boolean, .fallback = "false", .flags = SHOWN_IF_SET },
        { AT(of), &setting_text, .max = NAME_BYTES - 1, .flags = SHOWN_IF_SET },
        { AT(ragged), &setting_boolean, .fallback = "false", .flags = SHOWN_IF_SET },
        { AT(max_bytes), &setting_size, NULL, 1, .flags = ZERO_IS_NULL | SHOWN_IF_SET },
        { 0 } },
    [FIELD_INT] = (const struct setting[]){
        COMMON_ROWS, { AT(offset), &setting_integer, "0", -1e15, .max = 1e15 }, DEFAULT, OF, { 0 } },
    [FIELD_FLOAT] = (const struct setting[]){ COMMON_ROWS, DEFAULT, OF, { 0 } },
    [FIELD_TEXT] = string_table,
    [FIELD_BYTES] = string_table,
    [FIELD_NPY] = (const struct setting[]){
        COMMON_ROWS, { AT(ragged), &setting_boolean, .fallback = "false" }, MAX_BYTES,
        { AT(pad), &pad, NULL, -1e38, 1e38, .flags = SHOWN_IF_SET }, { 0 } },
    [FIELD_BOXES] = (const struct setting[]){
        COMMON_ROWS, OF,
        { AT(layout), &setting_choice, "\"xyxy\"", .choices = layout_names },
        { AT(relative), &setting_boolean, .fallback = "false" },
        MAX_BYTES, { 0 } },
    [FIELD_MULTI_HOT] = (const struct setting[]){
        COMMON_ROWS, { AT(offset), &setting_integer, "0", -1e15, .max = 1e15 },
        { AT(separator), &setting_text, .max = 1 }, DEFAULT, { 0 } },
    [FIELD_MASK] = (const struct setting[]){
        COMMON_ROWS, OF,
        { AT(fill), &setting_count, "255", 0, .max = UINT16_MAX },
        { "dtype", offsetof(struct field_config, index_type), &setting_choice, "\"auto\"", .choices = index_type_names },
        { "interpolation", offsetof(struct field_config, mask_filter), &setting_choice, "\"nearest\"", .choices = mask_filter_names },
        { AT(exif), &setting_boolean, .fallback = "false" },
        MAX_BYTES, { 0 } },
};
/* clang-format on */

static int parse_field(json_t *object, struct field_config *field, const char *path,
                       struct error *err)
{
    static const char *const usual_sources[] = { IMAGE_EXTENSIONS, "cls", NULL, "txt", NULL, "npy",
                                                 "json.boxes",     "cls", "png" };
    const struct setting *as = &string_table[1];
    char kind_path[PATH_BYTES];
    setting_path(kind_path, path, as->name);
    json_t *kind = json_object_get(object, as->name);
    if (!kind)
        return setting_refuse(path, object, err,
                              "an object such as {\"from\": \"cls\", \"as\": \"int\"}");
    TRY(setting_choice.parse(as, kind, &field->kind, kind_path, err));
    TRY(settings_parse(tables[field->kind], object, field, path, err));

    const char *usual = usual_sources[field->kind];
    if (!*field->from && !usual)
        return fail(err, EINVAL, "%s.from: this setting is required", path);
    if (!*field->from)
        memcpy(field->from, usual, strlen(usual) + 1);
    if (field->channels == 2)
        return fail(err, EINVAL, "%s.channels: want 1 or 3, got 2", path);
    if (field->ragged && field->pad.given)
        return fail(err, EINVAL, "%s.pad: makes one array, and ragged a list; leave one out", path);
    if (field->index_type == INDICES_UINT8 && field->fill > UINT8_MAX)
        return fail(err, EINVAL, "%s.fill: %u doesn't fit in uint8", path, field->fill);
    return 0;
}

static int parse_fields(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    (void)setting;
    struct stream_config *config = out;
    if (!json_object_size(value) || json_object_size(value) > MAX_FIELDS)
        return setting_refuse(path, value, err, "an object with 1 to %d fields", MAX_FIELDS);
    const char *name;
    json_t *object;
    json_object_foreach (value, name, object) {
        struct field_config *field = &config->fields[config->field_count++];
        char field_path[PATH_BYTES];
        if (!*name || strlen(name) >= sizeof field->name)
            return fail(err, EINVAL, "%s: a name takes 1 to %d bytes", path, NAME_BYTES - 1);
        memcpy(field->name, name, strlen(name) + 1);
        setting_path(field_path, path, name);
        TRY(parse_field(object, field, field_path, err));
    }
    return 0;
}

json_t *field_settings_show(const struct field_config *field)
{
    return settings_show(tables[field->kind], field, 0);
}

static json_t *show_fields(const struct setting *setting, const void *in)
{
    (void)setting;
    const struct stream_config *config = in;
    json_t *fields = config->field_count ? json_object() : json_null();
    for (unsigned i = 0; i < config->field_count; i++)
        json_object_set_new(fields, config->fields[i].name,
                            field_settings_show(&config->fields[i]));
    return fields;
}

static json_t *describe_fields(const struct setting *setting)
{
    (void)setting;
    return json_pack("{ss si si so}", "type", "object", "minProperties", 1, "maxProperties",
                     MAX_FIELDS, "additionalProperties",
                     settings_describe_kinds(tables, COUNT_OF(tables), "as", field_kind_names));
}

const struct setting_type setting_fields = { parse_fields, show_fields, NULL, describe_fields };
