/* An error is an errno value and a message for the user. Functions that take a `struct error *`
 * return 0 or a negative errno. Messages are single lines of valid UTF-8, whatever went in. */
#pragma once
#include <errno.h>

#include "base/util.h"

struct error {
    int code;
    char message[1024];
};

/* `%m` stands for `code`. The arguments may include the present message, to add context to it. */
void error_set(struct error *err, int code, const char *format, ...) PRINTF_LIKE(3);

static inline int error_result(const struct error *err)
{
    int result = -err->code;
    return result < 0 ? result : -EIO;
}

#define fail(err, ...) (error_set(err, __VA_ARGS__), error_result(err))
#define fail_memory(err) (error_set(err, ENOMEM, "the daemon is out of memory"), -ENOMEM)

/* Returns from the caller when `call` gives a negative result. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        int try_result = (call);                                                                   \
        if (try_result < 0)                                                                        \
            return try_result;                                                                     \
    } while (0)
