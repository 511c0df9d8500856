/* Pays out the uses still owed before the regime changes. They rarely fill whole steps, so
 * closing reads at the new factor take the rows that are left over. */
#include "base/util.h"
#include "echo/plan/schedule_state.h"

/* How many closing reads, each used floor(factor) or ceil(factor) times, fill `rows` exactly.
 * Returns 0 if no number does. */
static uint64_t exact_closers(uint64_t rows, uint64_t factor)
{
    uint64_t fewest = divide_up(rows, divide_up(factor, FACTOR_ONE));
    uint64_t most = rows / (factor / FACTOR_ONE);
    uint64_t nearest = (rows * FACTOR_ONE + factor / 2) / factor;
    return fewest > most ? 0 : CLAMP(nearest, fewest, most);
}

/* Finds the shortest payout of at least `steps` steps whose spare rows can be filled exactly. */
static uint64_t payout_length(uint64_t steps, uint64_t width, uint64_t owed, uint64_t factor)
{
    if (steps * width == owed)
        return steps;
    uint64_t most_uses = divide_up(factor, FACTOR_ONE);
    steps = MAX(steps, most_uses);
    for (uint64_t longer = steps; longer <= steps + most_uses * most_uses; longer++)
        if (exact_closers(longer * width - owed, factor))
            return longer;
    return steps;
}

bool payout_begin(struct schedule *schedule)
{
    struct entry_queue *queue = &schedule->queue;
    uint64_t width = schedule_width(schedule), factor = schedule->wanted.factor, steps = 0;
    for (size_t left = queue->length; left; left--) {
        struct entry entry = queue_pop(queue);
        if (!entry.used)
            continue; /* a closing read that was planned under an earlier factor */
        queue_push(queue, entry);
        steps = MAX(steps, (uint64_t)(entry.count - entry.used));
    }
    steps = payout_length(MAX(steps, divide_up(queue->owed, width)), width, queue->owed, factor);

    uint64_t rows = steps * width - queue->owed, closers = exact_closers(rows, factor);
    /* An odd debt can't be evened out by a factor of 4, say. A few closers then fall short. */
    if (!closers)
        closers = divide_up(rows, divide_up(factor, FACTOR_ONE));
    if (!queue_reserve(queue, closers))
        return false;
    for (uint64_t i = 0; i < closers; i++) {
        uint64_t count = (i + 1) * rows / closers - i * rows / closers;
        queue_push(queue, (struct entry){ .count = (uint8_t)count });
    }
    schedule->payout_steps = steps;
    return true;
}

void payout_next(struct schedule *schedule, struct use *rows)
{
    struct entry_queue *queue = &schedule->queue;
    uint32_t width = schedule_width(schedule), picked = 0;
    /* An entry that owes a use for each step left must be in every one of them. */
    if (schedule->payout_steps <= MAX_FACTOR) {
        for (size_t left = queue->length; left; left--) {
            struct entry entry = queue_pop(queue);
            if ((uint64_t)(entry.count - entry.used) == schedule->payout_steps)
                schedule->picked[picked++] = entry;
            else
                queue_push(queue, entry);
        }
    }
    while (picked < width)
        schedule->picked[picked++] = queue_pop(queue);
    for (uint32_t index = 0; index < width; index++) {
        schedule_use(schedule, &schedule->picked[index], rows, index);
        queue_push(queue, schedule->picked[index]);
    }
    schedule->payout_steps--;
}
