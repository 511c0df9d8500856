/* Picks values out of JSON text without building it: COCO's annotations are mostly polygons that
 * nobody here wants, and as a tree they would take gigabytes. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* The text ends with a null byte. After damage, `at` stays there and all calls find nothing. */
struct json_scan {
    const char *at;
    bool damaged;
};

/* Enters an object with '{' or a list with '['. Any other value is skipped, and gives false. */
bool json_scan_enter(struct json_scan *scan, char opening);
/* Moves to a list's next element, or past its end. */
bool json_scan_element(struct json_scan *scan);
/* The same for an object. Its key is as it was written, and cut to fit. */
bool json_scan_member(struct json_scan *scan, char *key, size_t key_bytes);
void json_scan_skip(struct json_scan *scan);
/* Takes a boolean or a quoted number too. Any other value gives NAN. */
double json_scan_number(struct json_scan *scan);
/* Returns a new string: a string's content or a number's digits. Null for any other value, or when
 * memory runs out. */
char *json_scan_text(struct json_scan *scan);
