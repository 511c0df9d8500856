/* Remembers images that crashed a codec, so that the next process calls them bad instead of
 * crashing too. They are known by length and checksum, wherever they lie. */
#pragma once
#include "base/error.h"

/* Reads the list in the state directory, and starts to catch crashes. Before any thread starts. */
void quarantine_start(const char *state_dir);
/* Fails with -EBADMSG for a listed image. */
int quarantine_check(const uint8_t *bytes, size_t length, struct error *err);
/* Between these two, a crash of this thread is blamed on the image. */
void quarantine_enter(const uint8_t *bytes, size_t length);
void quarantine_leave(void);
