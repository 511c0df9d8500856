/* Jansson goes on after an allocation has failed, and leaves out a key or a character. With
 * shortage_allocate as its allocator, code can tell whether that happened on its thread. */
#pragma once
#include <stddef.h>

#include "base/error.h"

void *shortage_allocate(size_t bytes);
/* Starts a stretch of work. Returns what shortage_check takes. */
unsigned shortage_mark(void);
/* Fails if an allocation has failed since the mark. */
int shortage_check(unsigned mark, struct error *err);
