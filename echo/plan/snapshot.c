/* Writes a schedule as a list of numbers, seven bits to a byte, and reads it back. Users store
 * these bytes in their states, and may bring any others. */
#include <errno.h>

#include "base/util.h"
#include "echo/plan/schedule_state.h"

enum { SNAPSHOT_VERSION = 1, MOST_NUMBER_BYTES = 10, FIXED_NUMBERS = 16, COUNTS = MAX_FACTOR + 1 };
#define MOST_GOAL (UINT64_C(1) << 60)

/* About 4 MB in a state. */
static bool is_too_large(const struct schedule *schedule)
{
    size_t entries = schedule->queue.length + schedule->shuffle.pool_length;
    return entries * (schedule->whole_batches ? schedule->batch_size : 1) > 1 << 19;
}

static uint8_t *put(uint8_t *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *out++ = (uint8_t)(number | 0x80);
    *out++ = (uint8_t)number;
    return out;
}

/* As distances from the present, which are short. */
static uint8_t *put_entry(uint8_t *out, const struct schedule *schedule, const struct entry *entry)
{
    out = put(out, entry->used + COUNTS * (entry->count + COUNTS * (uint64_t)entry->point));
    if (!entry->used || entry->used == entry->count)
        return out;
    out = put(out, schedule->reads - entry->read);
    return put(out, (uint32_t)schedule->step - entry->last_step);
}

static uint8_t *put_list(uint8_t *out, const uint32_t *list, size_t count)
{
    out = put(out, count);
    for (size_t i = 0; i < count; i++)
        out = put(out, list[i]);
    return out;
}

size_t schedule_save(const struct schedule *schedule, uint8_t **bytes)
{
    const struct entry_queue *queue = &schedule->queue;
    const struct shuffle_buffer *buffer = &schedule->shuffle;
    size_t numbers = FIXED_NUMBERS + 3 * (queue->length + buffer->pool_length) +
                     buffer->copy_count + buffer->unused_count;
    uint8_t *out = *bytes = schedule->payout_steps || is_too_large(schedule)
                                ? NULL
                                : malloc(numbers * MOST_NUMBER_BYTES);
    if (!out)
        return 0;
    const uint64_t fixed[] = { SNAPSHOT_VERSION,        schedule->reads, schedule->kind,
                               schedule->whole_batches, schedule->carry, (uint64_t)schedule->goal,
                               buffer->entering,        buffer->waiting, queue->length,
                               buffer->pool_length };
    for (size_t i = 0; i < COUNT_OF(fixed); i++)
        out = put(out, fixed[i]);
    for (size_t i = 0; i < queue->length; i++)
        out = put_entry(out, schedule, queue_at(queue, i));
    for (size_t i = 0; i < buffer->pool_length; i++)
        out = put_entry(out, schedule, &buffer->pool[i]);
    out = put_list(out, buffer->copies, buffer->copy_count);
    out = put_list(out, buffer->unused, buffer->unused_count);
    size_t length = (size_t)(out - *bytes);
    uint8_t *shorter = realloc(*bytes, length);
    *bytes = shorter ? shorter : *bytes;
    return length;
}

/* After damage, it gives only zeros. */
struct numbers {
    const uint8_t *at, *end;
    bool damaged;
};

static uint64_t take(struct numbers *in, uint64_t most)
{
    uint64_t number = 0;
    for (unsigned shift = 0; !in->damaged && in->at < in->end && shift < 64; shift += 7) {
        number |= (uint64_t)(*in->at & 0x7f) << shift;
        if (*in->at++ >= 0x80)
            continue;
        if (number <= most)
            return number;
        break;
    }
    in->damaged = true;
    return 0;
}

static struct entry take_entry(struct numbers *in, const struct schedule *schedule)
{
    uint64_t packed = take(in, COUNTS * COUNTS * (AFTER_BATCH + 1) - 1);
    struct entry entry = { .used = (uint8_t)(packed % COUNTS),
                           .count = (uint8_t)(packed / COUNTS % COUNTS),
                           .point = (uint16_t)(packed / COUNTS / COUNTS) };
    in->damaged |= entry.used > entry.count || (!entry.used && entry.point);
    if (!entry.used || entry.used >= entry.count)
        return entry;
    entry.read = schedule->reads - take(in, schedule->reads);
    entry.last_step = (uint32_t)schedule->step - (uint32_t)take(in, UINT32_MAX);
    return entry;
}

/* Each entry must have one copy for each use to come, or else be unused. */
static int take_shuffle_buffer(struct numbers *in, struct schedule *schedule, size_t entries)
{
    struct shuffle_buffer *buffer = &schedule->shuffle;
    AUTO_FREE int64_t *unplaced = calloc(entries + 1, sizeof *unplaced);
    if (!unplaced || !ARRAY_RESERVE(buffer->pool, buffer->pool_capacity, entries + 1) ||
        !ARRAY_RESERVE(buffer->unused, buffer->unused_capacity, entries + 1))
        return -ENOMEM;
    for (; buffer->pool_length < entries; buffer->pool_length++) {
        struct entry entry = buffer->pool[buffer->pool_length] = take_entry(in, schedule);
        unplaced[buffer->pool_length] = entry.used < entry.count ? entry.count - entry.used : -1;
    }
    size_t copies = take(in, (size_t)(in->end - in->at));
    if (!ARRAY_RESERVE(buffer->copies, buffer->copy_capacity, copies + 1))
        return -ENOMEM;
    for (; buffer->copy_count < copies; buffer->copy_count++)
        in->damaged |= unplaced[buffer->copies[buffer->copy_count] = take(in, entries)]-- <= 0;
    if (buffer->waiting && buffer->entering < entries)
        unplaced[buffer->entering] -= buffer->waiting;
    in->damaged |= buffer->waiting && (buffer->entering >= entries || unplaced[buffer->entering]);
    for (size_t unused = take(in, entries); buffer->unused_count < unused; buffer->unused_count++)
        in->damaged |= unplaced[buffer->unused[buffer->unused_count] = take(in, entries)]++ != -1;
    for (size_t i = 0; i < entries; i++)
        in->damaged |= unplaced[i] != 0;
    return 0;
}

/* No read may be owed twice, or before it was made. */
static int check_reads(const struct schedule *schedule)
{
    AUTO_FREE uint64_t *owed = NULL;
    if (is_too_large(schedule))
        return -EINVAL;
    int64_t count = schedule_owed_reads(schedule, &owed);
    for (int64_t i = 0; i < count; i++)
        if (owed[i] >= schedule->reads || (i && owed[i] == owed[i - 1]))
            return -EINVAL;
    return count < 0 ? -ENOMEM : 0;
}

int schedule_load(struct schedule *schedule, uint64_t steps, const uint8_t *bytes, size_t length)
{
    struct numbers in = { bytes, bytes + length, false };
    if (take(&in, UINT64_MAX) != SNAPSHOT_VERSION)
        return -EINVAL;
    schedule->step = steps;
    schedule->retuned = false;
    schedule->reads = take(&in, steps * schedule->batch_size);
    schedule->kind = (enum echo_schedule)take(&in, SCHEDULE_SHUFFLE);
    schedule->whole_batches = take(&in, true);
    schedule->carry = (uint32_t)take(&in, FACTOR_ONE - 1);
    schedule->goal = (int64_t)take(&in, MOST_GOAL);
    schedule->shuffle.entering = (uint32_t)take(&in, UINT32_MAX);
    schedule->shuffle.waiting = (uint32_t)take(&in, MAX_FACTOR);
    bool spaced = schedule->kind == SCHEDULE_SPACED;
    size_t queued = take(&in, spaced ? length : 0), pooled = take(&in, spaced ? 0 : length);
    if (!queue_reserve(&schedule->queue, queued + 1))
        return -ENOMEM;
    while (queued--) {
        struct entry entry = take_entry(&in, schedule);
        in.damaged |= !entry.used || entry.used >= entry.count;
        if (!in.damaged)
            queue_push(&schedule->queue, entry);
    }
    int result = take_shuffle_buffer(&in, schedule, pooled);
    return result < 0 ? result : in.damaged || in.at != in.end ? -EINVAL : check_reads(schedule);
}
