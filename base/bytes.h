/* Numbers in files, at any alignment. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "echod needs a little-endian machine");

static inline uint16_t load_u16(const uint8_t *at)
{
    return (uint16_t)(at[0] | at[1] << 8);
}

static inline uint32_t load_u32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint64_t load_u64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return value;
}

static inline uint16_t load_big_u16(const uint8_t *at)
{
    return (uint16_t)(at[0] << 8 | at[1]);
}

static inline uint32_t load_big_u32(const uint8_t *at)
{
    return __builtin_bswap32(load_u32(at));
}

static inline bool bytes_begin_with(const uint8_t *bytes, size_t length, const char *magic)
{
    return length >= strlen(magic) && !memcmp(bytes, magic, strlen(magic));
}
