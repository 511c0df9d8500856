/* A read that hangs may yet return, as when a file server comes back, so it is no error. But a
 * trainer that waits for long is reported, with the file that it waits for. */
#pragma once
#include "daemon/process/loop.h"

struct stream;

/* Says what has kept a trainer waiting, or returns false if none has waited for long. */
bool silence_describe(const struct stream *stream, int64_t now, struct error *what);
/* Call it when a trainer starts to wait. */
void silence_watch(struct stream *stream);
/* The handler of a stream's `silence` timer. */
void silence_check(struct timer *timer);
