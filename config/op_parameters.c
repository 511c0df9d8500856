#include "config/op_parameters.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "config/operation.h"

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

static const char *const paint_names[] = { [PAINT_UNIFORM] = "random", [PAINT_NORMAL] = "normal" };

static int parse_paint(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    struct op_value *paint = out;
    const char *text = json_string_value(value);
    double number;
    if (!text || setting_to_number(value, &number))
        return parse_colour(setting, value, paint->colour, path, err);
    for (paint->paint = PAINT_UNIFORM; paint->paint < COUNT_OF(paint_names); paint->paint++)
        if (!strcasecmp(text, paint_names[paint->paint]))
            return 0;
    return setting_refuse(path, value, err, "a colour, \"random\" or \"normal\"");
}

static json_t *show_paint(const struct setting *setting, const void *in)
{
    const struct op_value *paint = in;
    return paint->paint == PAINT_COLOUR ? show_colour(setting, paint->colour)
                                        : json_string(paint_names[paint->paint]);
}

static int parse_angles(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    double *range = out;
    if (json_is_array(value))
        return parse_range(setting, value, out, path, err);
    TRY(setting_real.parse(&(struct setting){ .max = setting->max }, value, &range[1], path, err));
    range[0] = 0 - range[1];
    return 0;
}

static int parse_shear(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    double *ranges = out;
    if (json_array_size(value) != 4)
        return parse_angles(setting, value, out, path, err);
    for (size_t i = 0; i < 4; i++)
        TRY(setting_real.parse(setting, json_array_get(value, i), &ranges[i], path, err));
    if (ranges[0] > ranges[1] || ranges[2] > ranges[3])
        return setting_refuse(path, value, err, "two ranges, each with the lower number first");
    return 0;
}

static json_t *show_shear(const struct setting *setting, const void *in)
{
    json_t *ranges = show_range(setting, in);
    json_auto_t *down = show_range(setting, (const double *)in + 2);
    json_array_extend(ranges, down);
    return ranges;
}

static int parse_point(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    struct op_point *point = out;
    if (json_array_size(value) != 2)
        return setting_refuse(path, value, err, "two numbers, [x, y]");
    point->given = true;
    TRY(setting_real.parse(setting, json_array_get(value, 0), &point->x, path, err));
    return setting_real.parse(setting, json_array_get(value, 1), &point->y, path, err);
}

static json_t *show_point(const struct setting *setting, const void *in)
{
    const struct op_point *point = in;
    return point->given ? show_range(setting, (double[]){ point->x, point->y }) : json_null();
}

static bool parse_timm_section(const char *section, struct timm_config *config)
{
    const struct {
        const char *key;
        double *value, most;
        bool whole;
    } keys[] = {
        { "m", &config->magnitude, 100, true },    { "mstd", &config->deviation, 1e9, false },
        { "mmax", &config->most, 100, true },      { "n", &config->layers, MAX_RAND_OPS, true },
        { "inc", &config->increasing, 100, true }, { "p", &config->chance, 1, false },
    };
    if (!strcmp(section, "tweights"))
        return config->weighted = true;
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        size_t length = strlen(keys[i].key);
        const char *digits = section + length;
        if (strncmp(section, keys[i].key, length) != 0 || !isdigit((unsigned char)*digits))
            continue;
        char *end;
        *keys[i].value = strtod(digits, &end);
        return !*end && !digits[strspn(digits, keys[i].whole ? "0123456789" : "0123456789.")] &&
               *keys[i].value <= keys[i].most;
    }
    return false;
}

static int parse_timm_config(const struct setting *setting, json_t *value, void *out,
                             const char *path, struct error *err)
{
    struct timm_config *config = out;
    *config = (struct timm_config){ .magnitude = 10, .layers = 2, .chance = 0.5 };
    TRY(setting_text.parse(setting, value, config->text, path, err));
    char sections[TIMM_CONFIG_BYTES], *rest = memcpy(sections, config->text, sizeof sections);
    if (strcmp(strsep(&rest, "-"), "rand") != 0)
        return setting_refuse(path, value, err, "a string such as \"rand-m9-mstd0.5-inc1\"");
    for (const char *section; (section = strsep(&rest, "-"));)
        if (!parse_timm_section(section, config))
            return fail(err, EINVAL,
                        "%s: cannot take \"%s\"; want m, mmax (each up to 100), n (up to %d) or "
                        "inc with a whole number, mstd or p (up to 1) with a number, or tweights",
                        path, section, MAX_RAND_OPS);
    config->most = config->most > 0 ? config->most : 10;
    return 0;
}

static json_t *show_timm_config(const struct setting *setting, const void *in)
{
    return setting_text.show(setting, ((const struct timm_config *)in)->text);
}

static const char numbers[] = "{\"type\": [\"number\", \"string\", \"array\"], \"items\": "
                              "{\"type\": [\"number\", \"string\"]}}";
const struct setting_type parameter_sides = { parse_sides, show_sides, numbers, NULL };
const struct setting_type parameter_padding = { parse_padding, show_padding, numbers, NULL };
const struct setting_type parameter_colour = { parse_colour, show_colour, numbers, NULL };
const struct setting_type parameter_range = { parse_range, show_range, numbers, NULL };
const struct setting_type parameter_jitter = { parse_jitter, show_range, numbers, NULL };
const struct setting_type parameter_sigma = { parse_sigma, show_range, numbers, NULL };
const struct setting_type parameter_angles = { parse_angles, show_range, numbers, NULL };
const struct setting_type parameter_shear = { parse_shear, show_shear, numbers, NULL };
const struct setting_type parameter_point = { parse_point, show_point, numbers, NULL };
const struct setting_type parameter_options = { parse_options, show_options, numbers, NULL };
const struct setting_type parameter_paint = { parse_paint, show_paint, numbers, NULL };
const struct setting_type parameter_timm_config = { parse_timm_config, show_timm_config,
                                                    "{\"type\": \"string\"}", NULL };
