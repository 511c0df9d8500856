#include "base/base64.h"

#include <string.h>

#include "base/util.h"

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

char *base64_encode(const uint8_t *bytes, size_t length)
{
    size_t count = 4 * divide_up(length, 3);
    char *text = calloc(count + 1, 1);
    for (size_t i = 0; text && i < count; i++) {
        size_t at = 6 * i / 8;
        unsigned pair =
            at < length ? (unsigned)bytes[at] << 8 | (at + 1 < length ? bytes[at + 1] : 0) : 0;
        text[i] = at < length ? digits[pair >> (10 - 6 * i % 8) & 63] : '=';
    }
    return text;
}

size_t base64_decode(char *text)
{
    size_t length = 0;
    unsigned bits = 0, held = 0;
    for (const char *at = text, *digit; *at && (digit = strchr(digits, *at)); at++) {
        bits = bits << 6 | (unsigned)(digit - digits);
        if ((held += 6) >= 8)
            text[length++] = (char)(bits >> (held -= 8));
    }
    return length;
}
