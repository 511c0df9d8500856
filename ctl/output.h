/* What echoctl prints. Text from users' data is escaped, so it can't steer a terminal. */
#pragma once
#include <jansson.h>
#include <pthread.h>

#include "io/source/source.h"

void print_line(const char *format, ...) PRINTF_LIKE(1);
void print_json(const json_t *value);
/* A line for each key, with nested objects indented. */
void print_outline(json_t *object, unsigned depth);

/* Draws on standard error from a thread of its own, once the work has taken a moment. */
struct progress_bar {
    struct progress progress;
    const char *title;
    atomic_bool over;
    bool started;
    pthread_t thread;
};

void progress_bar_start(struct progress_bar *bar, const char *title);
void progress_bar_end(struct progress_bar *bar);
