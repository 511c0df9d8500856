#include <stdarg.h>
#include <stdio.h>

#include "client/lib/internal.h"

static _Thread_local char message[WIRE_TEXT_BYTES];

const char *echod_error(void)
{
    return message;
}

void client_set_error(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    errno = code;
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    errno = code;
}
