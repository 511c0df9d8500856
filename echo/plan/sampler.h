/* A sampler says which sample of the source stands at each place of a pass. The order shuffles the
 * places and divides them among ranks, and a read's random choices are keyed by its place, so a
 * sample that is drawn twice gets two augmentations.
 *
 * Samplers are pure and never change, so any thread may use one. Users' runs depend on them. */
#pragma once
#include <stdint.h>

#include "echo/plan/order.h"

struct sampler {
    uint64_t (*sample_at)(const struct sampler *sampler, uint64_t pass, uint64_t place);
    void (*free)(struct sampler *sampler);
    uint64_t places; /* in a pass */
    uint64_t hash;   /* of the data that its choices rest on; 0 for sampler_all */
};

/* These return null when memory runs out. */

/* Each sample stands at its own place. */
struct sampler *sampler_all(uint64_t samples);
/* The samples from fraction `from` to `to` of each class, in the order of the source. Samples with
 * equal `classes` are one class, as are those with NAN. With null `classes`, all are. */
struct sampler *sampler_split(uint64_t samples, const double *classes, uint64_t seed, double from,
                              double to);
/* Draws among `inner`'s samples, with replacement. `weights` has one for each place of `inner`;
 * none is negative, and some are positive. Takes over `inner`, also on failure. */
struct sampler *sampler_weighted(struct sampler *inner, const double *weights, uint64_t seed);
/* Turns classes into the weights that give each class an equal share, and NAN into 0. Returns the
 * number of classes, or -ENOMEM. */
int64_t sampler_balance(double *classes, uint64_t count);
void sampler_free(struct sampler *sampler);

/* `at` is what order_locate gave. */
static inline uint64_t sampler_sample(const struct sampler *sampler, struct pass_sample at)
{
    return sampler->sample_at(sampler, at.pass, at.sample);
}
