/* Seeded tests. A failure prints the seed, and SEED=N replays just that one. SEEDS=N runs more,
 * from SEED on if that is given too. */
#pragma once
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/util.h"

/* Weak, so that a test of several files has them once. */
__attribute__((weak)) const char *check_test;
__attribute__((weak)) uint64_t check_seed;

#define CHECK(condition, ...)                                                                      \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            printf("FAILED %s with SEED=%" PRIu64 "\n%s:%d: %s: ", check_test, check_seed,         \
                   __FILE__, __LINE__, #condition);                                                \
            printf(__VA_ARGS__);                                                                   \
            printf("\n");                                                                          \
            fflush(stdout);                                                                        \
            _exit(EXIT_FAILURE);                                                                   \
        }                                                                                          \
    } while (0)

#define RUN(test, seeds) check_run(#test, test, seeds)

static inline void check_run(const char *name, void (*test)(struct random *), uint64_t seeds)
{
    const char *only = getenv("SEED"), *more = getenv("SEEDS");
    uint64_t first = only ? strtoull(only, NULL, 10) : 0;
    seeds = more && seeds > 1 ? strtoull(more, NULL, 10) : only ? 1 : seeds;
    check_test = name;
    for (check_seed = first; check_seed < first + seeds; check_seed++)
        test(&(struct random){ random_mix(check_seed) });
    printf("ok %s (%" PRIu64 " seeds)\n", name, seeds);
}

/* Uniform from `low` to `high`, both included. */
static inline uint32_t pick(struct random *random, uint32_t low, uint32_t high)
{
    return low + (uint32_t)random_below(random, (uint64_t)high - low + 1);
}

static inline void *allocate(size_t count, size_t bytes)
{
    void *memory = calloc(MAX(count, 1), bytes);
    CHECK(memory, "out of memory");
    return memory;
}
