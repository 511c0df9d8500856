/* Counter-based random numbers: a key names a sequence, so any draw can be repeated anywhere.
 * Every batch depends on these exact functions. Changing one changes users' runs. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define RANDOM_STRIDE UINT64_C(0x9e3779b97f4a7c15)

/* Keeps the sequences of one seed apart. */
enum random_purpose {
    RANDOM_ORDER = 1,
    RANDOM_SUBSTITUTE,
    RANDOM_SCHEDULE,
    RANDOM_AUGMENT,
    RANDOM_SHARDS,
    RANDOM_MIXING,
    RANDOM_TOKENS,
    RANDOM_SPLIT,
    RANDOM_DRAW
};

/* A bijective bit mixer, with the constants of SplitMix64. */
static inline uint64_t random_mix(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* Derives the key of a sub-sequence. */
static inline uint64_t random_key(uint64_t key, uint64_t part)
{
    return random_mix(random_mix(key + RANDOM_STRIDE) ^ part);
}

static inline uint64_t random_key_text(uint64_t key, const char *text)
{
    for (; *text; text++)
        key = random_mix(key + RANDOM_STRIDE + (uint8_t)*text);
    return random_key(key, 0);
}

struct random {
    uint64_t counter;
};

static inline uint64_t random_next(struct random *random)
{
    return random_mix(random->counter += RANDOM_STRIDE);
}

/* Uniform in [0, limit). */
static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return (uint64_t)(__extension__(unsigned __int128) random_next(random) * limit >> 64);
}

/* Uniform in [low, high). */
static inline double random_between(struct random *random, double low, double high)
{
    return low + (high - low) * ((double)(random_next(random) >> 11) * 0x1p-53);
}
