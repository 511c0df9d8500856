#include "io/format/notices.h"

#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

/* Notices are rare, so all lists share one lock. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void notices_add(struct notices *notices, const char *cause, uint64_t count, const char *example,
                 ...)
{
    if (!count)
        return;
    char text[EXAMPLE_BYTES];
    struct notice added = { .count = count };
    va_list arguments;
    va_start(arguments, example);
    vsnprintf(text, sizeof text, example, arguments);
    va_end(arguments);
    text_escape(added.cause, sizeof added.cause, cause);
    text_escape(added.example, sizeof added.example, text);

    pthread_mutex_lock(&lock);
    unsigned at = 0;
    while (at < notices->count && strcmp(notices->all[at].cause, added.cause) != 0)
        at++;
    if (!notices->all)
        notices->all = calloc(MAX_NOTICES, sizeof *notices->all);
    if (at < notices->count)
        notices->all[at].count += count;
    else if (notices->all && at < MAX_NOTICES)
        notices->all[notices->count++] = added;
    pthread_mutex_unlock(&lock);
}

void notices_add_all(struct notices *notices, const struct notices *more, const char *place)
{
    struct notice notice;
    for (unsigned i = 0; notices_get(more, i, &notice); i++)
        notices_add(notices, notice.cause, notice.count, "%s%s%s", place ? place : "",
                    place ? ": " : "", notice.example);
}

bool notices_get(const struct notices *notices, unsigned index, struct notice *out)
{
    pthread_mutex_lock(&lock);
    bool found = index < notices->count;
    if (found)
        *out = notices->all[index];
    pthread_mutex_unlock(&lock);
    return found;
}

void notices_free(struct notices *notices)
{
    free(notices->all);
    *notices = (struct notices){ 0 };
}

json_t *notices_describe(const struct notices *notices)
{
    json_t *list = json_array();
    struct notice notice;
    for (unsigned i = 0; notices_get(notices, i, &notice); i++)
        json_array_append_new(list, json_pack("{ss sI ss ss}", "cause", notice.cause, "count",
                                              (json_int_t)notice.count, "example", notice.example,
                                              "message", notice_text(&notice).text));
    return list;
}

void notices_log(const struct notices *notices)
{
    struct notice notice;
    for (unsigned i = 0; notices_get(notices, i, &notice); i++)
        log_warning("%s", notice_text(&notice).text);
}

struct notice_text notice_text(const struct notice *notice)
{
    struct notice_text out;
    snprintf(out.text, sizeof out.text, "%s (%" PRIu64 "%s %s)", notice->cause, notice->count,
             notice->count == 1 ? ":" : ", such as", notice->example);
    return out;
}
