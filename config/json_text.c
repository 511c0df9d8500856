#include "config/json_text.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

static const char *hint_at(const char *text, size_t length, size_t position)
{
    if (!position || position > length)
        return "";
    size_t at = position - 1;
    if (text[at] == '/' || text[at] == '#')
        return " (JSON has no comments)";
    if (text[at] == '\'')
        return " (JSON strings take double quotes)";
    if (text[at] != '}' && text[at] != ']')
        return "";
    while (at && strchr(" \t\r\n", text[at - 1]))
        at--;
    return at && text[at - 1] == ',' ? " (remove the comma before it)" : "";
}

int json_text_parse(const char *text, size_t length, json_t **out, struct error *err)
{
    static const char mark[] = "\xef\xbb\xbf";
    if (length >= strlen(mark) && !memcmp(text, mark, strlen(mark))) {
        text += strlen(mark);
        length -= strlen(mark);
    }
    if (length >= 2 && (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2)))
        return fail(err, EINVAL, "the text is UTF-16; save it as UTF-8");
    json_error_t cause;
    *out = json_loadb(text, length, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &cause);
    if (*out)
        return 0;
    return fail(err, EINVAL, "not valid JSON at line %d, column %d: %s%s", cause.line, cause.column,
                cause.text, hint_at(text, length, (size_t)cause.position));
}

json_t *json_text_string(const char *text)
{
    size_t length = strlen(text), escaped_bytes = 4 * length + 8;
    if (text_is_utf8((const uint8_t *)text, length))
        return json_stringn_nocheck(text, length);
    AUTO_FREE char *escaped = malloc(escaped_bytes);
    if (!escaped)
        return NULL;
    text_escape(escaped, escaped_bytes, text);
    return json_string(escaped);
}

json_t *json_text_number(double value)
{
    if (!isfinite(value))
        return json_null();
    bool whole = fabs(value) < 0x1p53 && value == floor(value);
    return whole ? json_integer((json_int_t)value) : json_real(value);
}
