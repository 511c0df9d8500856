/* What a source leaves out or doubts, counted by cause. Any thread may add to a list or read it.
 * A zeroed list is empty. */
#pragma once
#include <stdbool.h>

#include "base/util.h"

enum { MAX_NOTICES = 32, CAUSE_BYTES = 400, EXAMPLE_BYTES = 300 };

/* Saved indexes hold these. */
struct notice {
    uint64_t count;
    char cause[CAUSE_BYTES];     /* like "links in tar files are skipped" */
    char example[EXAMPLE_BYTES]; /* the first case */
};

struct notices {
    struct notice *all; /* room for MAX_NOTICES, or null */
    unsigned count;
};

void notices_add(struct notices *notices, const char *cause, uint64_t count, const char *example,
                 ...) PRINTF_LIKE(4);
/* Adds those of `more`, with `place` before their examples if it isn't null. */
void notices_add_all(struct notices *notices, const struct notices *more, const char *place);
/* Copies one out. Returns false past the last. */
bool notices_get(const struct notices *notices, unsigned index, struct notice *out);
void notices_free(struct notices *notices);

struct json_t;
/* A JSON list of objects with `cause`, `count`, `example` and `message`. */
struct json_t *notices_describe(const struct notices *notices);
void notices_log(const struct notices *notices);

struct notice_text {
    char text[CAUSE_BYTES + EXAMPLE_BYTES + 64];
};
/* One line for a warning. */
struct notice_text notice_text(const struct notice *notice);
