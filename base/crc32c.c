#include "base/crc32c.h"

#include "base/bytes.h"

static uint32_t tables[8][256];

__attribute__((constructor)) static void fill_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (unsigned bit = 0; bit < 64; bit++) {
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
            tables[bit / 8][byte] = crc;
        }
    }
}

uint32_t crc32c_portable(uint32_t crc, const void *bytes, size_t length)
{
    const uint8_t *at = bytes;
    for (crc = ~crc; length >= 8; at += 8, length -= 8) {
        uint64_t word = load_u64(at) ^ crc;
        crc = 0;
        for (unsigned i = 0; i < 8; i++)
            crc ^= tables[7 - i][word >> 8 * i & 0xff];
    }
    while (length--)
        crc = crc >> 8 ^ tables[0][(crc ^ *at++) & 0xff];
    return ~crc;
}

uint32_t crc32c(uint32_t crc, const void *bytes, size_t length)
{
    const uint8_t *at = bytes;
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) {
        uint64_t state = ~crc;
        for (; length >= 8; at += 8, length -= 8)
            __asm__("crc32q %1, %0" : "+r"(state) : "r"(load_u64(at)));
        crc = ~(uint32_t)state;
    }
#endif
    return crc32c_portable(crc, at, length);
}
