/* The Castagnoli checksum, with the CPU's instruction where there is one. */
#pragma once
#include <stddef.h>
#include <stdint.h>

/* Extends `crc`, which starts at 0. */
uint32_t crc32c(uint32_t crc, const void *bytes, size_t length);
uint32_t crc32c_portable(uint32_t crc, const void *bytes, size_t length);
