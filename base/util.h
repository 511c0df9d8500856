/* Small macros and scope-bound cleanups that every folder uses. */
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

/* These evaluate each argument once. The counter keeps nested uses from shadowing each other. */
#define MIN(a, b) EXTREME(a, <, b, __COUNTER__)
#define MAX(a, b) EXTREME(a, >, b, __COUNTER__)
#define EXTREME(a, beats, b, counter) EXTREME_NAMED(a, beats, b, counter)
#define EXTREME_NAMED(a, beats, b, counter)                                                        \
    __extension__({                                                                                \
        __typeof__((a) + (b)) left##counter = (a), right##counter = (b);                           \
        left##counter beats right##counter ? left##counter : right##counter;                       \
    })
#define CLAMP(value, low, high) MIN(MAX(value, low), high)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Plain loops, which the compiler vectorises once for each instruction set. The resolver of such a
 * function would run before the thread sanitizer is ready. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
/* For loops over doubles, which gain from the widest vectors. */
#define VECTORISED_WIDELY __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORISED
#define VECTORISED_WIDELY
#endif

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

static inline void free_pointer(void *variable)
{
    free(*(void **)variable);
}

static inline void close_fd(const int *fd)
{
    if (*fd >= 0)
        close(*fd);
}

#define AUTO_FREE __attribute__((cleanup(free_pointer)))
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))

static inline uint64_t divide_up(uint64_t value, uint64_t divisor)
{
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t multiple)
{
    return divide_up(value, multiple) * multiple;
}

static inline int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}
