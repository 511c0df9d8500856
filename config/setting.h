/* Tables of settings. One row parses, checks and shows a setting, wherever it is written. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#include "base/error.h"

enum { PATH_BYTES = 256 };
/* Reals are kept and shown to this many digits, so what is shown parses back to the same stream. */
enum { REAL_DIGITS = 15 };

struct setting;

struct setting_type {
    /* `path` names the setting in errors. `value` is never JSON's null. */
    int (*parse)(const struct setting *setting, json_t *value, void *out, const char *path,
                 struct error *err);
    json_t *(*show)(const struct setting *setting, const void *in);
    /* JSON Schema: as text, or else from a function. */
    const char *schema;
    json_t *(*describe)(const struct setting *setting);
};

enum setting_flag {
    REQUIRED = 1 << 0,
    LIVE = 1 << 1,         /* may change while trainers run */
    ZERO_IS_NULL = 1 << 2, /* 0 stands for "not set" */
    /* Left out while it is null, false or empty, so that streams which don't use a later setting
     * keep the fingerprint that their saved states have. */
    SHOWN_IF_SET = 1 << 3,
};

/* A table ends with a row that has no name. */
struct setting {
    const char *name;
    size_t offset;
    const struct setting_type *type;
    const char *fallback; /* the default as JSON; without one the value stays zero */
    double min, max;
    const char *const *choices;
    unsigned flags;
    const char *help;
};

/* uint32_t, int64_t, double, bool, an index into `choices`, uint64_t bytes, char[max + 1] */
extern const struct setting_type setting_count, setting_integer, setting_real, setting_boolean,
    setting_choice, setting_size, setting_text;

/* Parses an object into the struct at `base`. An absent or null key gets its default. */
int settings_parse(const struct setting *table, json_t *object, void *base, const char *path,
                   struct error *err);
/* Parses only the keys that are present, and sets bit i of `given` for row i. */
int settings_parse_some(const struct setting *table, json_t *object, void *base, const char *path,
                        unsigned *given, struct error *err);
/* Shows all rows but those with one of the flags in `without`. */
json_t *settings_show(const struct setting *table, const void *base, unsigned without);

/* The JSON Schema of the same rows. */
json_t *settings_describe(const struct setting *table, unsigned without);

/* For the types' own use. */
json_t *setting_describe_choice(const struct setting *setting);
/* One of several objects, each with the table for one value of its first choice. */
json_t *settings_describe_kinds(const struct setting *const *tables, size_t count, const char *key,
                                const char *const *kinds);
void setting_path(char *out, const char *parent, const char *key);
/* Takes a number, or a string that spells one. */
bool setting_to_number(const json_t *value, double *number);
/* Rounds to REAL_DIGITS. */
double setting_round(double number);
/* Refuses a value, saying what was wanted. */
int setting_refuse(const char *path, const json_t *value, struct error *err, const char *wanted,
                   ...) PRINTF_LIKE(4);
