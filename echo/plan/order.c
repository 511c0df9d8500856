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

struct pass_sample order_locate(const struct order *order, uint64_t read)
{
    /* Ranks interleave, so what a job has read is always a prefix of the pass. */
    uint64_t part = order_part(order);
    struct pass_sample at = { read / part, read % part * order->world_size + order->rank };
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
