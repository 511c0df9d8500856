/* What trainers have taken. Batches that were prepared but never taken don't count. */
#pragma once
#include <stdint.h>

struct totals {
    uint64_t steps, fresh, delivered, bad;
    uint64_t hits, misses; /* echoes that the store had, and that had to be computed again */
    uint64_t busy_ns, waited_ns;
};

static inline void totals_add(struct totals *into, const struct totals *more)
{
    into->steps += more->steps;
    into->fresh += more->fresh;
    into->delivered += more->delivered;
    into->bad += more->bad;
    into->hits += more->hits;
    into->misses += more->misses;
    into->busy_ns += more->busy_ns;
    into->waited_ns += more->waited_ns;
}
