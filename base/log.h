/* One escaped line on standard error for each call, from any thread. Where that goes to systemd's
 * journal, the line has its priority. */
#pragma once
#include "base/util.h"

/* As syslog numbers them. */
enum log_priority { PRIORITY_ERROR = 3, PRIORITY_WARNING = 4, PRIORITY_INFO = 6 };

/* Before any thread starts. */
void log_set_program(const char *name);
void log_line(enum log_priority priority, const char *format, ...) PRINTF_LIKE(2);

#define log_info(...) log_line(PRIORITY_INFO, __VA_ARGS__)
#define log_warning(...) log_line(PRIORITY_WARNING, __VA_ARGS__)
#define log_error(...) log_line(PRIORITY_ERROR, __VA_ARGS__)
