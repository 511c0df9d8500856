#include "echo/plan/sampler.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "base/invariant.h"
#include "base/random.h"
#include "base/util.h"

static void free_plainly(struct sampler *sampler)
{
    free(sampler);
}

void sampler_free(struct sampler *sampler)
{
    if (sampler)
        sampler->free(sampler);
}

static uint64_t own_place(const struct sampler *sampler, uint64_t pass, uint64_t place)
{
    (void)sampler;
    (void)pass;
    return place;
}

struct sampler *sampler_all(uint64_t samples)
{
    struct sampler *sampler = malloc(sizeof *sampler);
    if (sampler)
        *sampler = (struct sampler){ own_place, free_plainly, samples, 0 };
    return sampler;
}

struct member {
    double label;
    uint64_t key, index;
};

static int compare_members(const void *left, const void *right)
{
    const struct member *a = left, *b = right;
    if (a->label != b->label)
        return a->label < b->label ? -1 : 1;
    return (a->key > b->key) - (a->key < b->key);
}

/* Sorted by class, and shuffled within each. No two keys are equal, as random_key is a bijection.
 */
static struct member *members_by_class(const double *classes, uint64_t count, uint64_t key)
{
    struct member *members = calloc(count + 1, sizeof *members);
    if (!members)
        return NULL;
    for (uint64_t i = 0; i < count; i++) {
        double label = classes && !isnan(classes[i]) ? classes[i] : INFINITY;
        members[i] = (struct member){ label, random_key(key, i), i };
    }
    qsort(members, count, sizeof *members, compare_members);
    return members;
}

static uint64_t class_size(const struct member *first, const struct member *end)
{
    const struct member *member = first;
    while (member < end && member->label == first->label)
        member++;
    return (uint64_t)(member - first);
}

struct listed {
    struct sampler base;
    uint64_t samples[];
};

static uint64_t listed_sample(const struct sampler *sampler, uint64_t pass, uint64_t place)
{
    (void)pass;
    ASSERT(place < sampler->places);
    return CONTAINER_OF(sampler, const struct listed, base)->samples[place];
}

/* A class's samples lie evenly over 0..1, from a random start. So a part has its share of each
 * class to within one sample, and its share of the whole even where classes are tiny. The start
 * doesn't depend on the class's number, which two streams may differ in. */
static uint64_t mark_part(const struct member *members, uint64_t size, double from, double to,
                          bool *chosen)
{
    double start = ((double)(random_mix(members->key) >> 48) + 0.5) * 0x1p-16;
    uint64_t count = 0;
    for (uint64_t i = 0; i < size; i++) {
        double fraction = ((double)i + start) / (double)size;
        count += chosen[members[i].index] = from <= fraction && fraction < to;
    }
    return count;
}

struct sampler *sampler_split(uint64_t samples, const double *classes, uint64_t seed, double from,
                              double to)
{
    AUTO_FREE struct member *members =
        members_by_class(classes, samples, random_key(seed, RANDOM_SPLIT));
    AUTO_FREE bool *chosen = calloc(samples + 1, sizeof *chosen);
    if (!members || !chosen)
        return NULL;
    uint64_t count = 0;
    for (uint64_t first = 0, size; first < samples; first += size) {
        size = class_size(members + first, members + samples);
        count += mark_part(members + first, size, from, to, chosen);
    }
    struct listed *listed = malloc(sizeof *listed + count * sizeof listed->samples[0]);
    if (!listed)
        return NULL;
    listed->base = (struct sampler){ listed_sample, free_plainly, 0, RANDOM_SPLIT };
    for (uint64_t sample = 0; sample < samples; sample++) {
        if (chosen[sample]) {
            listed->samples[listed->base.places++] = sample;
            listed->base.hash = random_key(listed->base.hash, sample);
        }
    }
    return &listed->base;
}

/* Weights are held as whole numbers, so that a draw involves no rounding. */
struct weighted {
    struct sampler base, *inner;
    uint64_t key;
    uint64_t sums[]; /* of the weights up to and including each place of `inner` */
};

static uint64_t weighted_sample(const struct sampler *sampler, uint64_t pass, uint64_t place)
{
    const struct weighted *weighted = CONTAINER_OF(sampler, const struct weighted, base);
    struct random random = { random_key(random_key(weighted->key, pass), place) };
    uint64_t low = 0, high = sampler->places - 1;
    uint64_t drawn = random_below(&random, weighted->sums[high]);
    while (low < high) {
        uint64_t middle = low + (high - low) / 2;
        if (weighted->sums[middle] > drawn)
            high = middle;
        else
            low = middle + 1;
    }
    return weighted->inner->sample_at(weighted->inner, pass, low);
}

static void free_weighted(struct sampler *sampler)
{
    sampler_free(CONTAINER_OF(sampler, struct weighted, base)->inner);
    free(sampler);
}

struct sampler *sampler_weighted(struct sampler *inner, const double *weights, uint64_t seed)
{
    uint64_t count = inner->places, sum = 0, hash = random_key(inner->hash, RANDOM_DRAW);
    struct weighted *weighted = malloc(sizeof *weighted + count * sizeof weighted->sums[0]);
    if (!weighted) {
        sampler_free(inner);
        return NULL;
    }
    double largest = 0;
    for (uint64_t i = 0; i < count; i++)
        largest = MAX(largest, weights[i]);
    ASSERT(largest > 0 && isfinite(largest));
    for (uint64_t i = 0; i < count; i++) {
        weighted->sums[i] = sum += (uint64_t)ceil(weights[i] / largest * (0x1p62 / (double)count));
        hash = random_key(hash, sum);
    }
    weighted->base = (struct sampler){ weighted_sample, free_weighted, count, hash };
    weighted->inner = inner;
    weighted->key = random_key(seed, RANDOM_DRAW);
    return &weighted->base;
}

int64_t sampler_balance(double *classes, uint64_t count)
{
    AUTO_FREE struct member *members = members_by_class(classes, count, 0);
    if (!members)
        return -ENOMEM;
    int64_t found = 0;
    for (uint64_t first = 0, size; first < count; first += size) {
        size = class_size(members + first, members + count);
        bool known = !isinf(members[first].label);
        found += known;
        for (uint64_t i = first; i < first + size; i++)
            classes[members[i].index] = known ? 1 / (double)size : 0;
    }
    return found;
}
