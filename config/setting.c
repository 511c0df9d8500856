#include "config/setting.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "config/json_text.h"

enum { LIST_BYTES = 400, MAX_WORD = 32, MAX_TYPOS = 2 };

void setting_path(char *out, const char *parent, const char *key)
{
    snprintf(out, PATH_BYTES, "%.120s%s%.120s", parent, *parent ? "." : "", key);
}

int setting_refuse(const char *path, const json_t *value, struct error *err, const char *wanted,
                   ...)
{
    char want[LIST_BYTES + 100];
    va_list arguments;
    va_start(arguments, wanted);
    vsnprintf(want, sizeof want, wanted, arguments);
    va_end(arguments);
    AUTO_FREE char *got = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(REAL_DIGITS));
    return fail(err, EINVAL, "%s: want %s, got %.100s", *path ? path : "settings", want,
                got ? got : "nothing");
}

/* Edit distance without regard to case, with a swap of neighbours counting once. */
static size_t typos_between(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b), table[MAX_WORD + 1][MAX_WORD + 1];
    if (a_length > MAX_WORD || b_length > MAX_WORD)
        return SIZE_MAX;
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            size_t best = i + j;
            if (i && j) {
                bool differs = tolower((unsigned char)a[i - 1]) != b[j - 1];
                best =
                    MIN(MIN(table[i - 1][j], table[i][j - 1]) + 1, table[i - 1][j - 1] + differs);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                best = MIN(best, table[i - 2][j - 2] + 1);
            table[i][j] = best;
        }
    }
    return table[a_length][b_length];
}

/* Lists what is allowed, and remembers the entry nearest to what was written. */
struct allowed {
    const char *written, *nearest;
    size_t typos;
    char list[LIST_BYTES];
};

static void allow(struct allowed *allowed, const char *name)
{
    text_append(allowed->list, sizeof allowed->list, "%s%s", *allowed->list ? ", " : "", name);
    size_t typos = typos_between(allowed->written, name);
    if (strlen(allowed->written) >= 4 && strstr(name, allowed->written))
        typos = MIN(typos, MAX_TYPOS);
    if (typos <= MAX_TYPOS && typos < strlen(name) &&
        (!allowed->nearest || typos < allowed->typos)) {
        allowed->nearest = name;
        allowed->typos = typos;
    }
}

static int suggest(const struct allowed *allowed, struct error *err)
{
    if (allowed->nearest)
        error_set(err, EINVAL, "%s; did you mean \"%s\"?", err->message, allowed->nearest);
    return -EINVAL;
}

static int refuse_unknown_keys(const struct setting *table, json_t *object, const char *path,
                               struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        const struct setting *row = table;
        while (row->name && strcmp(row->name, key) != 0)
            row++;
        if (row->name)
            continue;
        struct allowed allowed = { .written = key };
        for (row = table; row->name; row++)
            allow(&allowed, row->name);
        char key_path[PATH_BYTES];
        setting_path(key_path, path, key);
        error_set(err, EINVAL, "%s: unknown setting (allowed: %s)", key_path, allowed.list);
        return suggest(&allowed, err);
    }
    return 0;
}

static int parse_row(const struct setting *row, json_t *value, void *base, const char *parent,
                     struct error *err)
{
    char path[PATH_BYTES];
    setting_path(path, parent, row->name);
    json_auto_t *fallback = NULL;
    if (!value) {
        if (row->flags & REQUIRED)
            return fail(err, EINVAL, "%s: this setting is required", path);
        if (!row->fallback)
            return 0;
        fallback = json_loads(row->fallback, JSON_DECODE_ANY, NULL);
        if (!fallback)
            return fail_memory(err);
    }
    return row->type->parse(row, value ? value : fallback, (char *)base + row->offset, path, err);
}

int settings_parse_some(const struct setting *table, json_t *object, void *base, const char *path,
                        unsigned *given, struct error *err)
{
    if (!json_is_object(object))
        return setting_refuse(path, object, err, "an object");
    TRY(refuse_unknown_keys(table, object, path, err));
    *given = 0;
    for (unsigned i = 0; table[i].name; i++) {
        json_t *value = json_object_get(object, table[i].name);
        if (!value || json_is_null(value))
            continue;
        TRY(parse_row(&table[i], value, base, path, err));
        *given |= 1U << i;
    }
    return 0;
}

int settings_parse(const struct setting *table, json_t *object, void *base, const char *path,
                   struct error *err)
{
    unsigned given = 0;
    TRY(settings_parse_some(table, object, base, path, &given, err));
    for (unsigned i = 0; table[i].name; i++)
        if (!(given >> i & 1))
            TRY(parse_row(&table[i], NULL, base, path, err));
    return 0;
}

json_t *settings_show(const struct setting *table, const void *base, unsigned without)
{
    json_t *object = json_object();
    for (const struct setting *row = table; object && row->name; row++) {
        if ((row->flags & without) || !row->type->show)
            continue;
        json_t *value = row->type->show(row, (const char *)base + row->offset);
        if ((row->flags & ZERO_IS_NULL) && json_is_integer(value) && !json_integer_value(value)) {
            json_decref(value);
            value = json_null();
        }
        if ((row->flags & SHOWN_IF_SET) &&
            (json_is_null(value) || json_is_false(value) ||
             (json_is_string(value) && !json_string_length(value)))) {
            json_decref(value);
            continue;
        }
        if (json_object_set_new(object, row->name, value) < 0) {
            json_decref(object);
            return NULL;
        }
    }
    return object;
}

bool setting_to_number(const json_t *value, double *number)
{
    *number = json_number_value(value);
    if (!json_is_string(value))
        return json_is_number(value);
    const char *text = json_string_value(value);
    char *end;
    *number = strtod(text, &end);
    return end > text && !end[strspn(end, " ")] && isfinite(*number);
}

static int parse_integer(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    double number;
    /* Seeds take all 64 bits, which a double can't hold. */
    if (!setting_to_number(value, &number) || number != floor(number) || number < setting->min ||
        number > setting->max || (!json_is_integer(value) && fabs(number) >= 0x1p53))
        return setting_refuse(path, value, err, "a whole number from %.15g to %.15g", setting->min,
                              setting->max);
    *(int64_t *)out = json_is_integer(value) ? json_integer_value(value) : (int64_t)number;
    return 0;
}

static json_t *show_integer(const struct setting *setting, const void *in)
{
    (void)setting;
    return json_integer(*(const int64_t *)in);
}

static int parse_count(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    int64_t number = 0;
    TRY(parse_integer(setting, value, &number, path, err));
    *(uint32_t *)out = (uint32_t)number;
    return 0;
}

static json_t *show_count(const struct setting *setting, const void *in)
{
    (void)setting;
    return json_integer(*(const uint32_t *)in);
}

double setting_round(double number)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.*g", REAL_DIGITS, number);
    return strtod(digits, NULL);
}

static int parse_real(const struct setting *setting, json_t *value, void *out, const char *path,
                      struct error *err)
{
    double *number = out;
    if (!setting_to_number(value, number) || *number < setting->min || *number > setting->max)
        return setting_refuse(path, value, err, "a number from %g to %g", setting->min,
                              setting->max);
    *number = setting_round(*number);
    return 0;
}

static json_t *show_real(const struct setting *setting, const void *in)
{
    (void)setting;
    return json_text_number(*(const double *)in);
}

static int parse_boolean(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    (void)setting;
    const char *text = json_is_string(value) ? json_string_value(value) : "";
    bool yes = json_is_true(value) || !strcasecmp(text, "true");
    if (!yes && !json_is_false(value) && strcasecmp(text, "false") != 0)
        return setting_refuse(path, value, err, "true or false");
    *(bool *)out = yes;
    return 0;
}

static json_t *show_boolean(const struct setting *setting, const void *in)
{
    (void)setting;
    return json_boolean(*(const bool *)in);
}

static int parse_choice(const struct setting *setting, json_t *value, void *out, const char *path,
                        struct error *err)
{
    struct allowed allowed = { .written = json_is_string(value) ? json_string_value(value) : "" };
    for (uint32_t i = 0; setting->choices[i]; i++) {
        if (!strcasecmp(allowed.written, setting->choices[i])) {
            *(uint32_t *)out = i;
            return 0;
        }
        allow(&allowed, setting->choices[i]);
    }
    setting_refuse(path, value, err, "one of %s", allowed.list);
    return suggest(&allowed, err);
}

static json_t *show_choice(const struct setting *setting, const void *in)
{
    return json_string(setting->choices[*(const uint32_t *)in]);
}

static int parse_size(const struct setting *setting, json_t *value, void *out, const char *path,
                      struct error *err)
{
    uint64_t *bytes = out;
    double number = json_number_value(value);
    bool valid = json_is_number(value) && number >= 0 && number < 0x1p62;
    if (valid)
        *bytes = (uint64_t)number;
    else if (json_is_string(value))
        valid = text_parse_size(json_string_value(value), bytes);
    if (!valid || (double)*bytes < setting->min)
        return setting_refuse(path, value, err, "a size of at least %s, such as 50000000 or \"8G\"",
                              text_size((uint64_t)setting->min).text);
    return 0;
}

static int parse_text(const struct setting *setting, json_t *value, void *out, const char *path,
                      struct error *err)
{
    size_t length = json_string_length(value);
    if (!length || (double)length > setting->max)
        return setting_refuse(path, value, err, "a string of 1 to %.0f bytes", setting->max);
    memcpy(out, json_string_value(value), length + 1);
    return 0;
}

static json_t *show_text(const struct setting *setting, const void *in)
{
    (void)setting;
    return *(const char *)in ? json_text_string(in) : json_null();
}

json_t *setting_describe_choice(const struct setting *setting)
{
    json_t *names = json_array();
    for (const char *const *name = setting->choices; *name; name++)
        json_array_append_new(names, json_string(*name));
    return json_pack("{so}", "enum", names);
}

/* Numbers may be quoted, as in "4". */
static json_t *describe_number(const struct setting *setting)
{
    return json_pack("{s[ss] so so}", "type", setting->type == &setting_real ? "number" : "integer",
                     "string", "minimum", json_text_number(setting->min), "maximum",
                     json_text_number(setting->max));
}

static json_t *describe_text(const struct setting *setting)
{
    return json_pack("{ss si si}", "type", "string", "minLength", 1, "maxLength",
                     (int)setting->max);
}

static json_t *describe_row(const struct setting *row)
{
    json_t *schema =
        row->type->describe ? row->type->describe(row) : json_loads(row->type->schema, 0, NULL);
    if (!(row->flags & REQUIRED))
        schema = json_pack("{s[o{ss}]}", "anyOf", schema, "type", "null");
    if (row->help)
        json_object_set_new(schema, "description", json_string(row->help));
    if (row->fallback)
        json_object_set_new(schema, "default", json_loads(row->fallback, JSON_DECODE_ANY, NULL));
    return schema;
}

json_t *settings_describe(const struct setting *table, unsigned without)
{
    json_t *properties = json_object(), *required = json_array();
    for (const struct setting *row = table; row->name; row++) {
        if (row->flags & without)
            continue;
        json_object_set_new(properties, row->name, describe_row(row));
        if (row->flags & REQUIRED)
            json_array_append_new(required, json_string(row->name));
    }
    return json_pack("{ss so so sb}", "type", "object", "properties", properties, "required",
                     required, "additionalProperties", false);
}

json_t *settings_describe_kinds(const struct setting *const *tables, size_t count, const char *key,
                                const char *const *kinds)
{
    json_t *choices = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *schema = settings_describe(tables[i], 0);
        json_object_set_new(json_object_get(schema, "properties"), key,
                            json_pack("{ss}", "const", kinds[i]));
        json_array_append_new(choices, schema);
    }
    return json_pack("{so}", "anyOf", choices);
}

const struct setting_type setting_count = { parse_count, show_count, NULL, describe_number };
const struct setting_type setting_integer = { parse_integer, show_integer, NULL, describe_number };
const struct setting_type setting_real = { parse_real, show_real, NULL, describe_number };
const struct setting_type setting_boolean = { parse_boolean, show_boolean,
                                              "{\"type\": [\"boolean\", \"string\"]}", NULL };
const struct setting_type setting_choice = { parse_choice, show_choice, NULL,
                                             setting_describe_choice };
const struct setting_type setting_size = { parse_size, show_integer,
                                           "{\"type\": [\"number\", \"string\"], \"minimum\": 1}",
                                           NULL };
const struct setting_type setting_text = { parse_text, show_text, NULL, describe_text };
