/* For echod's own invariants, never for input. These stay on in releases: a daemon that stops is
 * restarted and its trainers go on exactly, while one that runs on may deliver wrong data. */
#pragma once

_Noreturn void invariant_failed(const char *file, int line, const char *condition);

#define ASSERT(condition)                                                                          \
    (__builtin_expect(!!(condition), 1) ? (void)0                                                  \
                                        : invariant_failed(__FILE__, __LINE__, #condition))
