#include <math.h>

#include "echo/plan/sampler.h"
#include "tests/unit/check.h"

enum { MOST_CLASSES = 12 };

static uint64_t at(const struct sampler *sampler, uint64_t pass, uint64_t place)
{
    return sampler_sample(sampler, (struct pass_sample){ pass, place });
}

/* Of very different sizes. The last stands for bad samples. */
static double *random_classes(struct random *random, uint64_t samples)
{
    double *classes = allocate(samples, sizeof *classes);
    uint32_t most = pick(random, 0, MOST_CLASSES - 1);
    for (uint64_t i = 0; i < samples; i++)
        classes[i] = pick(random, 0, 50) ? (double)pick(random, 0, pick(random, 0, most)) : NAN;
    return classes;
}

static size_t slot_of(double label)
{
    return isnan(label) ? MOST_CLASSES : (size_t)label;
}

static void adjoining_parts_never_meet_and_have_their_share_of_each_class(struct random *random)
{
    uint64_t samples = pick(random, 1, 3000), seed = random_next(random);
    AUTO_FREE double *classes = random_classes(random, samples);
    AUTO_FREE double *renumbered = allocate(samples, sizeof *renumbered);
    AUTO_FREE uint8_t *seen = allocate(samples, 1);
    double sizes[MOST_CLASSES + 1] = { 0 };
    double cuts[] = { 0, pick(random, 1, 5) / 10.0, random_between(random, 0.5, 1), 1 };
    for (uint64_t i = 0; i < samples; i++) {
        sizes[slot_of(classes[i])]++;
        renumbered[i] = 100 - classes[i];
    }
    for (size_t part = 0; part < 3; part++) {
        double counts[MOST_CLASSES + 1] = { 0 }, share = cuts[part + 1] - cuts[part];
        struct sampler *sampler = sampler_split(samples, part == 1 ? renumbered : classes, seed,
                                                cuts[part], cuts[part + 1]);
        for (uint64_t place = 0; place < sampler->places; place++) {
            uint64_t sample = at(sampler, place, place);
            CHECK(!place || sample > at(sampler, 0, place - 1), "not in the source's order");
            seen[sample]++;
            counts[slot_of(classes[sample])]++;
        }
        for (size_t label = 0; label <= MOST_CLASSES; label++)
            CHECK(fabs(counts[label] - share * sizes[label]) < 1 - 1e-9, "%g of %g for %g",
                  counts[label], sizes[label], share);
        sampler_free(sampler);
    }
    for (uint64_t i = 0; i < samples; i++)
        CHECK(seen[i] == 1, "sample %" PRIu64 " is in %u parts", i, seen[i]);
}

static void tiny_classes_still_give_a_part_its_share(struct random *random)
{
    enum { SAMPLES = 12000 };
    AUTO_FREE double *classes = allocate(SAMPLES, sizeof *classes);
    uint64_t size = pick(random, 1, 4);
    for (uint64_t i = 0; i < SAMPLES; i++)
        classes[i] = (double)(i - i % size);
    struct sampler *sampler = sampler_split(SAMPLES, classes, random_next(random), 0.9, 1);
    CHECK(fabs((double)sampler->places - 1200) < 150, "%" PRIu64, sampler->places);
    sampler_free(sampler);
}

static void every_sample_is_as_likely_to_be_held_out(struct random *random)
{
    enum { SAMPLES = 23, SEEDS = 4000 };
    double counts[SAMPLES] = { 0 };
    uint64_t first = random_next(random);
    for (uint64_t seed = first; seed < first + SEEDS; seed++) {
        struct sampler *sampler = sampler_split(SAMPLES, NULL, seed, 0.75, 1);
        for (uint64_t place = 0; place < sampler->places; place++)
            counts[at(sampler, 0, place)]++;
        sampler_free(sampler);
    }
    for (size_t i = 0; i < SAMPLES; i++)
        CHECK(fabs(counts[i] - SEEDS / 4.0) < 5 * sqrt(SEEDS * 3 / 16.0), "%zu: %g", i, counts[i]);
}

static void draws_follow_the_weights_within_a_part(struct random *random)
{
    enum { SAMPLES = 80, PASSES = 1500 };
    double weights[SAMPLES], wanted[SAMPLES] = { 0 }, counts[SAMPLES] = { 0 }, total = 0;
    double scale = exp(random_between(random, -600, 600));
    struct sampler *part = sampler_split(SAMPLES, NULL, random_next(random), 0, 0.5);
    for (uint64_t place = 0; place < part->places; place++) {
        total += wanted[at(part, 0, place)] = place == 7 ? 1 : pick(random, 0, 3);
        weights[place] = wanted[at(part, 0, place)] * scale;
    }
    struct sampler *sampler = sampler_weighted(part, weights, random_next(random));
    for (uint64_t pass = 0; pass < PASSES; pass++)
        for (uint64_t place = 0; place < sampler->places; place++)
            counts[at(sampler, pass, place)]++;
    for (size_t i = 0; i < SAMPLES; i++) {
        double mean = wanted[i] / total * PASSES * (double)sampler->places;
        CHECK(fabs(counts[i] - mean) <= 5 * sqrt(mean), "%zu: %g, not %g", i, counts[i], mean);
    }
    sampler_free(sampler);
}

static void balanced_classes_weigh_the_same(struct random *random)
{
    uint64_t samples = pick(random, 1, 1000);
    AUTO_FREE double *classes = random_classes(random, samples);
    AUTO_FREE double *weights = allocate(samples, sizeof *weights);
    double sums[MOST_CLASSES + 1] = { 0 };
    for (uint64_t i = 0; i < samples; i++)
        weights[i] = classes[i];
    int64_t found = sampler_balance(weights, samples);
    for (uint64_t i = 0; i < samples; i++)
        sums[slot_of(classes[i])] += weights[i];
    for (size_t label = 0; label < MOST_CLASSES; label++)
        found -= fabs(sums[label] - 1) < 1e-9;
    CHECK(!found && sums[MOST_CLASSES] == 0, "%" PRId64 " classes are out of balance", found);
}

/* Saved states and users' splits rest on these. */
static void the_choices_never_change(struct random *random)
{
    enum { SAMPLES = 1000 };
    double classes[SAMPLES];
    (void)random;
    for (size_t i = 0; i < SAMPLES; i++)
        classes[i] = (double)(i * i % 7);
    struct sampler *sampler = sampler_split(SAMPLES, classes, 3, 0.1, 0.9);
    sampler_balance(classes, sampler->places);
    sampler = sampler_weighted(sampler, classes, 5);
    uint64_t hash = sampler->hash;
    for (uint64_t place = 0; place < sampler->places; place++)
        hash = random_key(hash, at(sampler, place % 3, place));
    CHECK(hash == UINT64_C(0xf6bdf4333f88dfb1), "%#" PRIx64, hash);
    sampler_free(sampler);
}

int main(void)
{
    RUN(adjoining_parts_never_meet_and_have_their_share_of_each_class, 200);
    RUN(tiny_classes_still_give_a_part_its_share, 8);
    RUN(every_sample_is_as_likely_to_be_held_out, 3);
    RUN(draws_follow_the_weights_within_a_part, 20);
    RUN(balanced_classes_weigh_the_same, 50);
    RUN(the_choices_never_change, 1);
    return 0;
}
