/* Runs a command under /bin/sh, in a process group of its own so that all of it can be ended. */
#pragma once
#include <stdatomic.h>
#include <sys/types.h>

#include "base/error.h"

/* Gives pipes for its output and its complaints, which the caller closes, also on failure. */
int shell_start(const char *command, char *const *environment, pid_t *pid, int *output,
                int *complaints, struct error *err);
void shell_end(pid_t pid);
/* Runs it to its end, and puts its output in `out` as a string. Its complaints are dropped. */
int shell_capture(const char *command, char *const *environment, const atomic_bool *stop, char *out,
                  size_t out_bytes, struct error *err);
