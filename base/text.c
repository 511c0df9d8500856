#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

/* Returns the length of the character at `bytes`, or 0 if it isn't valid UTF-8. */
static size_t character_bytes(const uint8_t *bytes, size_t available)
{
    static const uint32_t smallest[] = { 0, 0, 0x80, 0x800, 0x10000 };
    if (bytes[0] < 0x80)
        return 1;
    size_t length = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || length > available)
        return 0;
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    return code < smallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

bool text_is_utf8(const uint8_t *bytes, size_t length)
{
    for (size_t at = 0, step; at < length; at += step) {
        step = character_bytes(bytes + at, length - at);
        if (!step)
            return false;
    }
    return true;
}

void text_escape(char *out, size_t out_bytes, const char *text)
{
    const uint8_t *in = (const uint8_t *)text;
    size_t left = strlen(text), used = 0;
    while (left && used + sizeof "\\xNN" <= out_bytes) {
        size_t length = character_bytes(in, left);
        bool control = in[0] < 0x20 || in[0] == 0x7f || (length && in[0] == 0xc2 && in[1] < 0xa0);
        if (length && !control) {
            memcpy(out + used, in, length);
            used += length;
        } else {
            used += (size_t)snprintf(out + used, out_bytes - used, "\\x%02x", in[0]);
            length = 1;
        }
        in += length;
        left -= length;
    }
    out[used] = '\0';
}

void text_append(char *out, size_t out_bytes, const char *format, ...)
{
    size_t used = strlen(out);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out + used, out_bytes - used, format, arguments);
    va_end(arguments);
}

char *text_format(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

bool text_begins(const char *text, const char *start)
{
    return !strncmp(text, start, strlen(start));
}

bool text_ends(const char *text, const char *ending)
{
    size_t length = strlen(text);
    return length >= strlen(ending) && !strcasecmp(text + length - strlen(ending), ending);
}

const char *text_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static const char size_units[] = "KMGT";

bool text_parse_size(const char *text, uint64_t *bytes)
{
    char *rest;
    double value = strtod(text, &rest);
    if (rest == text)
        return false;
    rest += strspn(rest, " ");
    const char *unit = *rest ? strchr(size_units, toupper((unsigned char)*rest)) : NULL;
    if (unit) {
        value *= (double)(UINT64_C(1) << 10 * (unit - size_units + 1));
        rest += tolower((unsigned char)rest[1]) == 'i' ? 2 : 1;
    }
    if (tolower((unsigned char)*rest) == 'b')
        rest++;
    if (rest[strspn(rest, " ")] || !(value >= 0 && value < 0x1p62))
        return false;
    *bytes = (uint64_t)value;
    return true;
}

struct size_text text_size(uint64_t bytes)
{
    struct size_text out;
    double value = (double)bytes;
    int unit = -1;
    for (; value >= 1024 && size_units[unit + 1]; unit++)
        value /= 1024;
    if (unit < 0)
        snprintf(out.text, sizeof out.text, "%.0f bytes", value);
    else
        snprintf(out.text, sizeof out.text, "%.1f %ciB", value, size_units[unit]);
    return out;
}
