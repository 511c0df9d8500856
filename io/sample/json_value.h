/* JSON within a sample. */
#pragma once
#include <jansson.h>

#include "io/sample/value.h"

/* A name such as "json.a.b" leads into a sample's JSON file. */
#define JSON_PREFIX "json."
/* Parsed, it takes up to 20 times as much. */
#define MAX_JSON_BYTES (16 * MIB)

/* Takes what Python writes: NaN and Infinity, which count as null, and integers of any length.
 * -EBADMSG comes with a message that completes "it is ...". */
int json_value_parse(struct value text, json_t **out, struct error *err);
/* Follows "a.b" into nested objects, unless a key has that very name. Null if it is absent or null.
 */
json_t *json_value_at(const json_t *object, const char *path);
/* Makes a value of a string, a number, or a regular list. It may point into `json`. */
int json_value_take(const json_t *json, const struct field_config *field, struct value *value,
                    struct arena *arena, struct error *err);
