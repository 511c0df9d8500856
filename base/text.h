/* Helpers for text that comes from users and their files. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/util.h"

/* Copies `text` as one line of valid UTF-8: control characters and stray bytes become \xNN. */
void text_escape(char *out, size_t out_bytes, const char *text);
bool text_is_utf8(const uint8_t *bytes, size_t length);
/* Appends to the string in `out`, cutting what doesn't fit. */
void text_append(char *out, size_t out_bytes, const char *format, ...) PRINTF_LIKE(3);
/* Returns a new string, or null when memory runs out. */
char *text_format(const char *format, ...) PRINTF_LIKE(1);
bool text_begins(const char *text, const char *start);
/* Without regard to letter case. */
bool text_ends(const char *text, const char *ending);
/* What follows the last slash. */
const char *text_base_name(const char *path);
/* Parses "512", "64M", "1.5 GiB" or "8GB". Units are powers of 1024. */
bool text_parse_size(const char *text, uint64_t *bytes);

struct size_text {
    char text[24];
};
struct size_text text_size(uint64_t bytes);
