#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

static const char *program = "echod";

void log_set_program(const char *name)
{
    program = name;
}

void log_line(const char *level, const char *format, ...)
{
    char raw[1536], line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, raw);
    fprintf(stderr, "%s: %s%s\n", program, level, line);
}
