/* Names the kinds of data that people have and echod doesn't read. */
#pragma once
#include <stdbool.h>

#include "base/error.h"

/* Like "an Arrow file", judged by its name and how it begins. Null if it is none that we know. */
const char *foreign_kind(const char *path, const uint8_t *start, size_t length);
/* Says what the file is, and what reads it. The message doesn't name the file. */
int foreign_refuse(const char *kind, struct error *err);
