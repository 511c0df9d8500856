#include "io/format/files/json_scan.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

static char peek(struct json_scan *scan)
{
    if (scan->damaged)
        return '\0';
    while (*scan->at == ' ' || *scan->at == '\n' || *scan->at == '\r' || *scan->at == '\t')
        scan->at++;
    scan->damaged = !*scan->at;
    return *scan->at;
}

static void skip_string(struct json_scan *scan)
{
    const char *at = scan->at + 1;
    while (*(at += strcspn(at, "\"\\")) == '\\' && at[1])
        at += 2;
    scan->damaged = *at != '"';
    scan->at = at + !scan->damaged;
}

void json_scan_skip(struct json_scan *scan)
{
    size_t depth = 0;
    do {
        char next = peek(scan);
        size_t plain = scan->damaged ? 0 : strcspn(scan->at, depth ? "\"[]{}" : "\"[]{},: \t\r\n");
        if (plain) {
            scan->at += plain;
        } else if (next == '"') {
            skip_string(scan);
        } else if (next == '[' || next == '{' || (next && depth)) {
            depth = next == '[' || next == '{' ? depth + 1 : depth - 1;
            scan->at++;
        } else {
            scan->damaged = true;
        }
    } while (depth && !scan->damaged);
}

bool json_scan_enter(struct json_scan *scan, char opening)
{
    bool entered = peek(scan) == opening;
    if (entered)
        scan->at++;
    else
        json_scan_skip(scan);
    return entered;
}

bool json_scan_element(struct json_scan *scan)
{
    scan->at += peek(scan) == ',';
    bool ended = peek(scan) == ']' || peek(scan) == '}';
    scan->at += ended;
    return !ended && !scan->damaged;
}

bool json_scan_member(struct json_scan *scan, char *key, size_t key_bytes)
{
    if (!json_scan_element(scan))
        return false;
    const char *start = scan->at + 1;
    scan->damaged = peek(scan) != '"';
    if (!scan->damaged)
        skip_string(scan);
    if (!scan->damaged)
        *(char *)mempcpy(key, start, MIN((size_t)(scan->at - 1 - start), key_bytes - 1)) = '\0';
    scan->damaged = peek(scan) != ':';
    scan->at += !scan->damaged;
    return !scan->damaged;
}

double json_scan_number(struct json_scan *scan)
{
    char first = peek(scan), *end;
    const char *start = scan->at + (first == '"');
    json_scan_skip(scan);
    if (first == 't' || first == 'f')
        return first == 't';
    double number = strtod(start, &end);
    return end > start ? number : NAN;
}

char *json_scan_text(struct json_scan *scan)
{
    char first = peek(scan);
    const char *start = scan->at;
    json_scan_skip(scan);
    size_t length = (size_t)(scan->at - start);
    if (scan->damaged || !strchr("\"-0123456789", first))
        return NULL;
    if (first != '"')
        return strndup(start, length);
    if (!memchr(start, '\\', length))
        return strndup(start + 1, length - 2);
    json_auto_t *string = json_loadb(start, length, JSON_DECODE_ANY, NULL);
    return json_is_string(string) ? strdup(json_string_value(string)) : NULL;
}
