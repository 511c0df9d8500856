/* JSON as people type it, and JSON from text that we can't vouch for. */
#pragma once
#include <jansson.h>

#include "base/error.h"

/* Skips a byte-order mark, and refuses a repeated key. Errors give line and column. */
int json_text_parse(const char *text, size_t length, json_t **out, struct error *err);
/* A JSON string of any bytes: those that aren't UTF-8 are escaped. */
json_t *json_text_string(const char *text);
/* A whole number where the value is one, so that 2 doesn't come back as 2.0. */
json_t *json_text_number(double value);
