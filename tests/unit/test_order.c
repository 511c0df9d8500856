#include <string.h>

#include "echo/plan/order.h"
#include "tests/unit/check.h"

static struct order random_order(struct random *random, bool shuffled)
{
    struct order order = { .seed = random_next(random),
                           .batch_size = pick(random, 1, 20),
                           .world_size = pick(random, 1, 5),
                           .shuffled = shuffled };
    order.samples = (shuffled ? order.batch_size * order.world_size : 1) + pick(random, 0, 300);
    return order;
}

static void ranks_get_disjoint_parts_of_each_pass(struct random *random)
{
    struct order order = random_order(random, true);
    uint64_t part = order_part(&order), pass = pick(random, 0, 1000);
    CHECK(part == order.samples / order.batch_size / order.world_size * order.batch_size, "part");
    AUTO_FREE bool *seen = allocate(order.samples, sizeof *seen);
    for (order.rank = 0; order.rank < order.world_size; order.rank++) {
        for (uint64_t read = pass * part; read < (pass + 1) * part; read++) {
            struct pass_sample at = order_locate(&order, read);
            CHECK(at.pass == pass && at.sample < order.samples, "read %" PRIu64, read);
            CHECK(!seen[at.sample], "sample %" PRIu64 " comes twice", at.sample);
            seen[at.sample] = true;
        }
    }
}

/* Counts, over many passes, which sample comes first and how far away the next one lies. */
static void passes_are_shuffled_evenly(struct random *random)
{
    enum { MOST = 200, PASSES_EACH = 200 };
    struct order order = {
        random_next(random), pick(random, 3, MOST), 1, 0, 1, true, false, { 0 }
    };
    uint64_t samples = order.samples, passes = samples * PASSES_EACH;
    double first[MOST] = { 0 }, distance[MOST] = { 0 }, first_chi = 0, distance_chi = 0;
    for (uint64_t pass = 0; pass < passes; pass++) {
        uint64_t a = order_locate(&order, pass * samples).sample;
        first[a]++;
        distance[(order_locate(&order, pass * samples + 1).sample + samples - a) % samples]++;
    }
    double each = (double)passes / (double)(samples - 1);
    for (uint64_t i = 0; i < samples; i++) {
        first_chi += (first[i] - PASSES_EACH) * (first[i] - PASSES_EACH) / PASSES_EACH;
        distance_chi += i ? (distance[i] - each) * (distance[i] - each) / each : 0;
    }
    double limit = 1.5 * (double)samples + 40;
    CHECK(first_chi < limit && distance_chi < limit, "chi-square %g and %g for %" PRIu64 " samples",
          first_chi, distance_chi, samples);
}

static void evaluation_gives_each_sample_once_in_equal_steps(struct random *random)
{
    struct order order = random_order(random, false);
    uint64_t steps = order_steps(&order), loop = pick(random, 0, 3), total = 0;
    for (order.rank = 0; order.rank < order.world_size; order.rank++) {
        uint64_t expected = order.rank;
        for (uint64_t step = loop * steps; step < (loop + 1) * steps; step++) {
            uint64_t first = order_eval_start(&order, step),
                     end = order_eval_start(&order, step + 1);
            CHECK(first <= end && end - first <= order.batch_size, "step %" PRIu64, step);
            CHECK(end > first || order_part(&order) < steps, "a batch is needlessly empty");
            for (uint64_t read = first; read < end; read++, expected += order.world_size, total++)
                CHECK(order_locate(&order, read).sample == expected, "read %" PRIu64, read);
        }
        CHECK(expected >= order.samples, "rank %u stops early", order.rank);
    }
    CHECK(total == order.samples, "%" PRIu64 " of %" PRIu64, total, order.samples);
}

static void a_new_world_size_goes_on_with_the_unread_rest(struct random *random)
{
    struct order order = random_order(random, true);
    order.samples += 5 * order.batch_size;
    AUTO_FREE bool *seen = allocate(order.samples, sizeof *seen);
    uint64_t read_in_all = 0;
    for (unsigned changes = pick(random, 1, 3);; changes--) {
        uint64_t per_step = (uint64_t)order.batch_size * order.world_size;
        uint64_t left = (order.samples - read_in_all) / per_step;
        uint64_t steps = changes && left ? random_below(random, left) : left;
        for (order.rank = 0; order.rank < order.world_size; order.rank++) {
            for (uint64_t read = 0; read < steps * order.batch_size; read++, read_in_all++) {
                struct pass_sample at = order_locate(&order, read);
                CHECK(at.pass == 0 && !seen[at.sample], "read %" PRIu64 " repeats", read);
                seen[at.sample] = true;
            }
        }
        order.rank = 0;
        uint64_t step = order.origin.step + steps;
        if (steps == left) {
            CHECK(order_locate(&order, steps * order.batch_size).pass == 1, "the pass goes on");
            CHECK(step == order_steps(&order), "the epoch doesn't end with the pass");
            return;
        }
        struct order next = order;
        next.world_size = pick(random, 1, 5);
        next.origin = order_carry_over(&order, &next, step, steps * order.batch_size, 0);
        order = next;
    }
}

static void a_substitute_is_another_sample(struct random *random)
{
    uint64_t samples = pick(random, 2, 9);
    struct pass_sample bad = { pick(random, 0, 9), random_below(random, samples) };
    unsigned reached = 0;
    for (unsigned attempt = 0; attempt < 300; attempt++)
        reached |= 1U << order_substitute(7, samples, bad, attempt);
    CHECK(reached == ((1U << samples) - 1 - (1U << bad.sample)), "reached %#x", reached);
}

int main(void)
{
    RUN(ranks_get_disjoint_parts_of_each_pass, 300);
    RUN(passes_are_shuffled_evenly, 20);
    RUN(evaluation_gives_each_sample_once_in_equal_steps, 1000);
    RUN(a_new_world_size_goes_on_with_the_unread_rest, 1000);
    RUN(a_substitute_is_another_sample, 50);
    return 0;
}
