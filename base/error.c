#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/text.h"

void error_set(struct error *err, int code, const char *format, ...)
{
    char raw[sizeof err->message];
    va_list arguments;
    va_start(arguments, format);
    errno = code;
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    text_escape(err->message, sizeof err->message, raw);
    err->code = code;
}
