/* The order maps one rank's read numbers to samples. It is pure and holds no table. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

struct order {
    uint64_t seed, samples;
    uint32_t batch_size, rank, world_size;
    bool shuffled; /* training; evaluation goes in source order and cuts nothing */
};

struct pass_sample {
    uint64_t pass, sample;
};

/* Steps in one pass at factor 1, the same for every rank. */
uint64_t order_steps(const struct order *order);
/* This rank's reads in one pass. */
uint64_t order_part(const struct order *order);
struct pass_sample order_locate(const struct order *order, uint64_t read);
/* The first read of an evaluation step. The step ends where the next one starts. */
uint64_t order_eval_start(const struct order *order, uint64_t step);
/* The sample that stands in for a bad one, at the given attempt. */
uint64_t order_substitute(uint64_t seed, uint64_t samples, struct pass_sample bad,
                          unsigned attempt);
