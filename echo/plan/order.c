#include "echo/plan/order.h"

#include "base/random.h"
#include "base/util.h"

/* Feistel networks over fewer bits than this shuffle unevenly. */
enum { MIN_BITS = 6, ROUND_PAIRS = 4 };

/* A keyed permutation of [0, size): a Feistel network, repeated until it lands in range. */
static uint64_t permute(uint64_t key, uint64_t size, uint64_t value)
{
    unsigned bits = MAX(MIN_BITS, 64 - (unsigned)__builtin_clzll((size - 1) | 1));
    unsigned low_bits = bits / 2;
    uint64_t low_mask = (UINT64_C(1) << low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << (bits - low_bits)) - 1;
    do {
        uint64_t low = value & low_mask, high = value >> low_bits, round_key = key;
        for (unsigned i = 0; i < ROUND_PAIRS; i++) {
            high = (high + random_mix((round_key += RANDOM_STRIDE) ^ low)) & high_mask;
            low = (low + random_mix((round_key += RANDOM_STRIDE) ^ high)) & low_mask;
        }
        value = high << low_bits | low;
    } while (value >= size);
    return value;
}

bool order_equals(const struct order *a, const struct order *b)
{
    return a->seed == b->seed && a->samples == b->samples && a->batch_size == b->batch_size &&
           a->rank == b->rank && a->world_size == b->world_size && a->shuffled == b->shuffled &&
           a->origin.pass == b->origin.pass && a->origin.position == b->origin.position &&
           a->origin.rotating == b->origin.rotating;
}

uint64_t order_steps(const struct order *order)
{
    uint64_t per_step = (uint64_t)order->batch_size * order->world_size;
    return order->shuffled ? order->samples / per_step : divide_up(order->samples, per_step);
}

uint64_t order_part(const struct order *order)
{
    if (order->shuffled)
        return order_steps(order) * order->batch_size;
    return (order->samples + order->world_size - 1 - order->rank) / order->world_size;
}

/* Steps that the rest of the origin's pass fills. */
static uint64_t first_pass_steps(const struct order *order, uint64_t position)
{
    return (order->samples - position) / ((uint64_t)order->batch_size * order->world_size);
}

/* Gives the place in the pass, before shuffling. Ranks interleave, so what a job has read is always
 * a prefix of the pass. */
static struct pass_sample place_of(const struct order *order, uint64_t read, uint32_t rank)
{
    uint64_t part = order_part(order), pass = order->origin.pass;
    if (order->origin.position) {
        uint64_t first_part = first_pass_steps(order, order->origin.position) * order->batch_size;
        if (read < first_part)
            return (struct pass_sample){ pass,
                                         order->origin.position + read * order->world_size + rank };
        read -= first_part;
        pass++;
    }
    return (struct pass_sample){ pass + read / part, read % part * order->world_size + rank };
}

uint64_t order_scale_step(const struct order *order, const struct order *next, uint64_t step,
                          uint64_t epoch_steps)
{
    if (epoch_steps)
        return step;
    uint64_t before = order_steps(order), after = order_steps(next);
    return step / before * after + step % before * after / before;
}

struct origin order_carry_over(const struct order *order, const struct order *next, uint64_t step,
                               uint64_t reads, uint64_t epoch_steps)
{
    /* Ranks have made different numbers of passes, but none more than it has reads. */
    if (order->in_shard_order)
        return (struct origin){ order_scale_step(order, next, step, epoch_steps),
                                order->origin.pass + reads + 1, 0, false };
    struct pass_sample place = place_of(order, reads, 0);
    struct origin origin = { order_scale_step(order, next, step, epoch_steps), place.pass,
                             place.sample, false };
    /* An epoch that was to end with its pass still does, which moves it by a step at most. */
    uint64_t steps = order_steps(order);
    if (!epoch_steps && steps - step % steps == first_pass_steps(order, place.sample))
        origin.step = (step / steps + 1) * order_steps(next) - first_pass_steps(next, place.sample);
    return origin;
}

struct pass_sample order_locate(const struct order *order, uint64_t read)
{
    struct pass_sample at = place_of(order, read, order->rank);
    if (order->shuffled) {
        uint64_t key = random_key(random_key(order->seed, RANDOM_ORDER), at.pass);
        at.sample = permute(key, order->samples, at.sample);
    }
    return at;
}

uint64_t order_eval_start(const struct order *order, uint64_t step)
{
    uint64_t steps = order_steps(order), part = order_part(order), within = step % steps;
    /* A rank that is one sample short borrows from its last full batch, rather than end on an
     * empty one. */
    uint64_t latest = part >= steps ? part - (steps - within) : MIN(within, part);
    return step / steps * part + MIN(within * order->batch_size, latest);
}

uint64_t order_substitute(uint64_t seed, uint64_t samples, struct pass_sample bad, unsigned attempt)
{
    uint64_t key = random_key(random_key(seed, RANDOM_SUBSTITUTE), bad.pass);
    struct random random = { random_key(random_key(key, bad.sample), attempt) };
    return (bad.sample + 1 + random_below(&random, samples - 1)) % samples;
}
