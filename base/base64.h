#pragma once
#include <stddef.h>
#include <stdint.h>

/* Returns a new string, or null when memory runs out. */
char *base64_encode(const uint8_t *bytes, size_t length);
/* Decodes in place, up to the first byte that is no digit. Returns the length. */
size_t base64_decode(char *text);
