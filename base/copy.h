#pragma once
#include <stddef.h>
#include <stdint.h>

/* A memcpy for bytes that this core won't read again. */
void copy_out(uint8_t *to, const uint8_t *from, size_t bytes);
