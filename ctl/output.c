#include "ctl/output.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "config/setting.h"

enum {
    BAR_WIDTH = 30,
    LISTED = 12,
    TICK_MICROSECONDS = 10000,
    TERMINAL_TICKS = 20,
    LOG_TICKS = 500
};

void print_line(const char *format, ...)
{
    char raw[2048], line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, raw);
    puts(line);
}

void print_json(const json_t *value)
{
    json_dumpf(value, stdout,
               JSON_INDENT(2) | JSON_REAL_PRECISION(REAL_DIGITS) | JSON_ENSURE_ASCII);
    putchar('\n');
}

static void append_value(char *out, size_t out_bytes, const json_t *value)
{
    size_t count = json_array_size(value);
    for (size_t i = 0; i < MIN(count, (size_t)LISTED); i++) {
        text_append(out, out_bytes, "%s", i ? ", " : "");
        append_value(out, out_bytes, json_array_get(value, i));
    }
    if (count > LISTED)
        text_append(out, out_bytes, ", ... (%zu in all)", count);
    AUTO_FREE char *text =
        count ? NULL : json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    if (text)
        text_append(out, out_bytes, "%s", json_is_string(value) ? json_string_value(value) : text);
}

void print_outline(json_t *object, unsigned depth)
{
    const char *key;
    json_t *value;
    json_object_foreach (object, key, value) {
        char text[1500] = "";
        if (json_is_null(value) || (json_is_array(value) && !json_array_size(value)))
            continue;
        if (json_is_object(value)) {
            print_line("%*s%s", 2 * (int)depth, "", key);
            print_outline(value, depth + 1);
            continue;
        }
        if (json_is_object(json_array_get(value, 0))) {
            for (size_t i = 0; i < json_array_size(value); i++) {
                print_line("%*s%s[%zu]", 2 * (int)depth, "", key, i);
                print_outline(json_array_get(value, i), depth + 1);
            }
            continue;
        }
        append_value(text, sizeof text, value);
        if (text_ends(key, "bytes") && json_integer_value(value) >= 1024)
            text_append(text, sizeof text, " (%s)",
                        text_size((uint64_t)json_integer_value(value)).text);
        print_line("%*s%-*s %s", 2 * (int)depth, "", 20 - 2 * (int)depth, key, text);
    }
}

static void draw(const struct progress_bar *bar, bool terminal)
{
    uint64_t total = bar->progress.total_bytes, done = bar->progress.done_bytes;
    double share = total ? MIN((double)done / (double)total, 1.0) : 0;
    char cells[BAR_WIDTH + 1] = "";
    memset(cells, '#', (size_t)(share * BAR_WIDTH));
    fprintf(stderr, "%s%s [%-*s] %3.0f%%  %s  %s", terminal ? "\r" : "", bar->title, BAR_WIDTH,
            cells, 100 * share, text_size(done).text, terminal ? "" : "\n");
}

static void *animate(void *argument)
{
    struct progress_bar *bar = argument;
    bool terminal = isatty(STDERR_FILENO);
    unsigned ticks = 0, interval = terminal ? TERMINAL_TICKS : LOG_TICKS;
    while (!bar->over) {
        usleep(TICK_MICROSECONDS);
        if (++ticks % interval == 0)
            draw(bar, terminal);
    }
    if (terminal && ticks >= interval) {
        draw(bar, terminal);
        fputc('\n', stderr);
    }
    return NULL;
}

void progress_bar_start(struct progress_bar *bar, const char *title)
{
    *bar = (struct progress_bar){ .title = title };
    bar->started = pthread_create(&bar->thread, NULL, animate, bar) == 0;
}

void progress_bar_end(struct progress_bar *bar)
{
    bar->over = true;
    if (bar->started)
        pthread_join(bar->thread, NULL);
}
