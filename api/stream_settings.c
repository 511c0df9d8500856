#include "api/stream_settings.h"

#include <string.h>

#include "api/augment_settings.h"
#include "api/echo_settings.h"
#include "api/json_text.h"
#include "base/text.h"

enum { DEFAULT_BUFFER_BATCHES = 32, MAX_BATCH_SIZE = 65536 };

static const char *const kind_names[] = { "image", "int", "float", "text", "bytes", NULL };
static const char *const order_names[] = { "global", NULL };
static const char *const error_policy_names[] = { "skip", "fail", NULL };

/* clang-format off */
#define FIELD(member) offsetof(struct field_config, member)
#define COMMON_ROWS \
    { "from", FIELD(from), &setting_text, .max = NAME_BYTES - 1 }, \
    { "as", FIELD(kind), &setting_choice, .choices = kind_names, .flags = REQUIRED }

static const struct setting plain_field_table[] = { COMMON_ROWS, { 0 } };
static const struct setting int_field_table[] = {
    COMMON_ROWS,
    { "offset", FIELD(offset), &setting_integer, "0", -1e15, .max = 1e15 },
    { 0 },
};
static const struct setting image_field_table[] = {
    COMMON_ROWS,
    { "channels", FIELD(channels), &setting_count, "3", 1, .max = 3 },
    { "augment", FIELD(augment), .type = &setting_augment },
    { 0 },
};
/* clang-format on */

static const struct setting *field_table(enum field_kind kind)
{
    if (kind == FIELD_IMAGE)
        return image_field_table;
    return kind == FIELD_INT ? int_field_table : plain_field_table;
}

static int parse_field(json_t *object, struct field_config *field, const char *path,
                       struct error *err)
{
    static const char *const usual_sources[] = { IMAGE_EXTENSIONS, "cls", NULL, "txt", NULL };
    const struct setting *as = &plain_field_table[1];
    char kind_path[PATH_BYTES];
    setting_path(kind_path, path, as->name);
    json_t *kind = json_object_get(object, as->name);
    if (!kind)
        return setting_refuse(path, object, err,
                              "an object such as {\"from\": \"cls\", \"as\": \"int\"}");
    TRY(setting_choice.parse(as, kind, &field->kind, kind_path, err));
    TRY(settings_parse(field_table(field->kind), object, field, path, err));

    const char *usual = usual_sources[field->kind];
    if (!*field->from && !usual)
        return fail(err, EINVAL, "%s.from: this setting is required", path);
    if (!*field->from)
        memcpy(field->from, usual, strlen(usual) + 1);
    if (field->channels == 2)
        return fail(err, EINVAL, "%s.channels: want 1 or 3, got 2", path);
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
    return settings_show(field_table(field->kind), field, 0);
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

static int parse_classes(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    (void)setting;
    json_auto_t *seen = json_object();
    if (!json_array_size(value))
        return setting_refuse(path, value, err, "a list of names");
    for (size_t i = 0; i < json_array_size(value); i++) {
        json_t *element = json_array_get(value, i);
        const char *name = json_string_value(element);
        if (!name || !*name || json_object_get(seen, name))
            return setting_refuse(path, element, err, "names, each listed once");
        if (json_object_set(seen, name, element) < 0 || !strings_add(out, name))
            return fail_memory(err);
    }
    return 0;
}

static json_t *show_strings(const struct setting *setting, const void *in)
{
    (void)setting;
    const struct strings *strings = in;
    json_t *list = strings->count ? json_array() : json_null();
    for (size_t i = 0; i < strings->count; i++)
        json_array_append_new(list, json_text_string(strings->items[i]));
    return list;
}

/* Splits at "::", as WebDataset does. */
static int add_sources(const char *text, struct strings *sources, const char *path,
                       struct error *err)
{
    static const char file_scheme[] = "file://";
    for (const char *end; text; text = *end ? end + 2 : NULL) {
        end = strstr(text, "::");
        end = end ? end : text + strlen(text);
        if (!strncmp(text, file_scheme, strlen(file_scheme)))
            text += strlen(file_scheme);
        const char *colon = text + strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789");
        if (text >= end)
            return fail(err, EINVAL, "%s: one of its paths is empty", path);
        if (!strncmp(colon, "://", 3) || !strncmp(text, "pipe:", 5))
            return fail(err, EINVAL,
                        "%s: echod reads local files, not %.*s; copy or mount the data", path,
                        (int)(colon - text) + 1, text);
        if (!strings_take(sources, strndup(text, (size_t)(end - text))))
            return fail_memory(err);
    }
    return 0;
}

static int parse_source(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    (void)setting;
    size_t count = MAX(json_array_size(value), 1);
    for (size_t i = 0; i < count; i++) {
        json_t *element = json_array_size(value) ? json_array_get(value, i) : value;
        if (!json_string_length(element))
            return setting_refuse(path, element, err, "a path or pattern, or a list of them");
        TRY(add_sources(json_string_value(element), out, path, err));
    }
    return 0;
}

static json_t *show_source(const struct setting *setting, const void *in)
{
    const struct strings *sources = in;
    return sources->count == 1 ? json_text_string(sources->items[0]) : show_strings(setting, in);
}

static const struct setting_type source = { parse_source, show_source };
static const struct setting_type classes = { parse_classes, show_strings };
static const struct setting_type fields = { parse_fields, show_fields };

#define AT(member) #member, offsetof(struct stream_config, member)
static const struct setting stream_table[] = {
    { AT(source), &source, .flags = REQUIRED },
    { AT(format), &setting_choice, "\"auto\"", .choices = source_format_names },
    { AT(mode), &setting_choice, "\"train\"", .choices = stream_mode_names },
    { AT(batch_size), &setting_count, "64", 1, .max = MAX_BATCH_SIZE },
    { AT(seed), &setting_integer, "0", -0x1p63, .max = 0x1p63 },
    { "fields", 0, .type = &fields },
    { AT(classes), .type = &classes },
    { AT(augment), .type = &setting_augment },
    { AT(epoch_steps), &setting_count, NULL, 1, UINT32_MAX, .flags = ZERO_IS_NULL },
    { AT(order), &setting_choice, "\"global\"", .choices = order_names },
    { AT(on_error), &setting_choice, "\"skip\"", .choices = error_policy_names },
    { AT(read_limit), &setting_size, NULL, 1, .flags = LIVE | ZERO_IS_NULL },
    { AT(echo), &setting_echo, "{}", .flags = LIVE },
    { 0 },
};

int stream_name_check(const char *name, struct error *err)
{
    char plain[4 * NAME_BYTES + 8];
    text_escape(plain, sizeof plain, name);
    if (!name[strspn(name, ".")] || strlen(name) >= NAME_BYTES || strchr(name, '/') ||
        strcmp(plain, name) != 0)
        return fail(err, EINVAL, "\"%.200s\": a stream's name is 1 to %d bytes of text with no '/'",
                    name, NAME_BYTES - 1);
    return 0;
}

static int anchor_sources(struct strings *sources, const char *base, struct error *err)
{
    for (size_t i = 0; i < sources->count; i++) {
        char *path = sources->items[i];
        if (path[strspn(path, "{")] == '/')
            continue;
        if (!base || *path == '~')
            return fail(err, EINVAL,
                        "source: \"%s\" is relative, and the daemon can't know to what; give the "
                        "full path",
                        path);
        char *anchored = text_format("%s/%s", base, path);
        if (!anchored)
            return fail_memory(err);
        free(path);
        sources->items[i] = anchored;
    }
    return 0;
}

static int parse_stream(json_t *object, const char *base, struct stream_config *config,
                        struct error *err)
{
    TRY(settings_parse(stream_table, object, config, "", err));
    TRY(anchor_sources(&config->source, base, err));
    if (config->mode == MODE_EVAL && config->epoch_steps)
        return fail(err, EINVAL,
                    "epoch_steps: an evaluation gives every sample once; leave it out");
    if (config->echo.buffer == BUFFER_UNSET)
        config->echo.buffer = DEFAULT_BUFFER_BATCHES * config->batch_size;
    TRY(augment_expand_preset(&config->augment, config->mode, err));
    for (unsigned i = 0; i < config->field_count; i++) {
        struct op_list *own = &config->fields[i].augment;
        if (own->given)
            TRY(augment_expand_preset(own, config->mode, err));
        else if (config->fields[i].kind == FIELD_IMAGE)
            *own = config->augment;
    }
    return 0;
}

int stream_settings_parse(json_t *object, const char *base, struct stream_config **out,
                          struct error *err)
{
    struct stream_config *config = calloc(1, sizeof *config);
    if (!config)
        return fail_memory(err);
    int result = parse_stream(object, base, config, err);
    if (result < 0)
        stream_config_free(config);
    else
        *out = config;
    return result;
}

static int refuse_fixed_settings(json_t *object, struct error *err)
{
    for (const struct setting *row = stream_table; row->name; row++)
        if (!(row->flags & LIVE) && json_object_get(object, row->name))
            return fail(err, EINVAL,
                        "%s: only read_limit and echo change in place; replace the stream with PUT",
                        row->name);
    return 0;
}

int live_patch_parse(json_t *object, bool alone, struct live_patch *patch, struct error *err)
{
    struct stream_config *parsed = calloc(1, sizeof *parsed);
    unsigned given;
    if (!parsed)
        return fail_memory(err);
    int result = alone ? refuse_fixed_settings(object, err) : 0;
    if (result == 0)
        result = settings_parse_some(stream_table, object, parsed, "", &given, err);
    *patch = (struct live_patch){ .has_read_limit = json_object_get(object, "read_limit") != NULL,
                                  .read_limit = parsed->read_limit };
    stream_config_free(parsed);
    json_t *echo = json_object_get(object, "echo");
    if (result == 0 && echo && !json_is_null(echo))
        result = echo_patch_parse(echo, &patch->echo, err);
    return result;
}

json_t *stream_settings_show_fixed(const struct stream_config *config)
{
    return settings_show(stream_table, config, LIVE);
}
