#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

static const char *program = "echod";
static bool to_journal;

void log_set_program(const char *name)
{
    struct stat status;
    char stream[48] = "";
    const char *journal = getenv("JOURNAL_STREAM");
    if (fstat(STDERR_FILENO, &status) == 0)
        snprintf(stream, sizeof stream, "%ju:%ju", (uintmax_t)status.st_dev,
                 (uintmax_t)status.st_ino);
    to_journal = journal && !strcmp(journal, stream);
    program = name;
}

void log_line(enum log_priority priority, const char *format, ...)
{
    char raw[1536], line[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(line, sizeof line, raw);
    const char *level = priority == PRIORITY_ERROR     ? "error: "
                        : priority == PRIORITY_WARNING ? "warning: "
                                                       : "";
    if (to_journal)
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "%s: %s%s\n", program, level, line);
}
