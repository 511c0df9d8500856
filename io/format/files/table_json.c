#include <stdio.h>

#include "io/format/files/json_scan.h"
#include "io/format/files/table_text.h"
#include "io/sample/json_value.h"

static int add_members(struct cells *cells, const char *prefix, json_t *object, struct error *err)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char name[NAME_BYTES];
        /* No field could name it. */
        if (snprintf(name, sizeof name, "%s%s%s", prefix, *prefix ? "." : "", key) >= NAME_BYTES ||
            !*key || json_is_null(value))
            continue;
        if (json_is_object(value)) {
            TRY(add_members(cells, name, value, err));
            continue;
        }
        int column = cells_column(cells, (struct span_of_text){ name, strlen(name) }, err);
        TRY(column);
        struct cell cell = { (unsigned)column,
                             json_is_array(value) ? CELL_JSON : CELL_TEXT,
                             { json_string_value(value), json_string_length(value) } };
        AUTO_FREE char *text = cell.text.at ? NULL
                               : json_is_boolean(value)
                                   ? strdup(json_is_true(value) ? "1" : "0")
                                   : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
        if (!cell.text.at && !text)
            return fail_memory(err);
        cell.text = text ? (struct span_of_text){ text, strlen(text) } : cell.text;
        TRY(cells_add(cells, cell, err));
    }
    return 0;
}

static int add_row(struct cells *cells, const char *start, const char *end, struct error *err)
{
    json_auto_t *row = NULL;
    if (json_value_parse(value_of_bytes(start, (size_t)(end - start)), &row, err) < 0)
        return fail(err, err->code, "its JSON is %s", err->message);
    if (!json_is_object(row))
        return fail(err, EBADMSG,
                    "a row must be a JSON object, such as {\"image\": \"a.jpg\", \"label\": 3}");
    TRY(add_members(cells, "", row, err));
    return cells_end_row(cells, err);
}

static int blame_line(struct span_of_text text, const char *place, struct error *err)
{
    size_t line = 1;
    for (const char *at = text.at; at < place; at++)
        line += *at == '\n';
    return fail(err, err->code, "line %zu: %s", line, err->message);
}

int table_parse_json(struct span_of_text text, struct cells *cells, struct error *err)
{
    static const char spaces[] = " \t\r\n";
    struct json_scan scan = { text.at + strspn(text.at, spaces), false };
    bool listed = *scan.at == '[' && scan.at[1 + strspn(scan.at + 1, spaces)] == '{' &&
                  json_scan_enter(&scan, '[');
    while (!listed || json_scan_element(&scan)) {
        const char *start = scan.at += strspn(scan.at, spaces);
        if (!listed && !*start)
            return 0;
        json_scan_skip(&scan);
        /* The parser says best what is wrong with the line. */
        if (add_row(cells, start,
                    scan.damaged || *start != '{' ? start + strcspn(start, "\n") : scan.at,
                    err) < 0)
            return blame_line(text, start, err);
        if (scan.damaged || *start != '{')
            break;
    }
    if (listed && !scan.damaged && !scan.at[strspn(scan.at, spaces)])
        return 0;
    error_set(err, EBADMSG, "the JSON is cut short, or something follows its end");
    return blame_line(text, scan.at, err);
}
