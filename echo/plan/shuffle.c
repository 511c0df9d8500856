/* The paper's schedule: repeat each unit, then pass the copies through a shuffle buffer.
 * A unit becomes a read only when its first copy leaves. Reads come in random order anyway, so
 * batches are distributed as in the paper, yet the source is still read in sequence. */
#include "base/util.h"
#include "echo/plan/schedule_state.h"

static inline void admit_entry(struct schedule *schedule)
{
    struct shuffle_buffer *buffer = &schedule->shuffle;
    buffer->entering = buffer->unused_count ? buffer->unused[--buffer->unused_count]
                                            : (uint32_t)buffer->pool_length++;
    struct entry entry = buffer->pool[buffer->entering] = schedule_new_entry(schedule);
    buffer->waiting = entry.count;
}

STEP_LOOP void fill_step(struct schedule *schedule, struct random random, size_t size,
                         struct use *rows)
{
    struct schedule local = *schedule;
    struct shuffle_buffer *buffer = &local.shuffle;
    for (uint32_t index = 0, width = schedule_width(&local); index < width; index++) {
        for (; buffer->copy_count < size; buffer->waiting--) {
            if (!buffer->waiting)
                admit_entry(&local);
            buffer->copies[buffer->copy_count++] = buffer->entering;
        }
        uint32_t *copy = &buffer->copies[random_below(&random, buffer->copy_count)], drawn = *copy;
        *copy = buffer->copies[--buffer->copy_count];
        struct entry *entry = &buffer->pool[drawn];
        schedule_use(&local, entry, rows, index);
        buffer->unused[buffer->unused_count] = drawn;
        buffer->unused_count += entry->used == entry->count;
    }
    *schedule = local;
}

bool shuffle_next(struct schedule *schedule, struct random *random, struct use *rows)
{
    struct shuffle_buffer *buffer = &schedule->shuffle;
    size_t size =
        MAX(1, (size_t)schedule->wanted.buffer * schedule_width(schedule) / schedule->batch_size);
    /* Each entry in use has a copy inside, but for the one that is entering. */
    size_t entries = MAX(size, buffer->pool_length) + 2;
    if (!ARRAY_RESERVE(buffer->copies, buffer->copy_capacity, size) ||
        !ARRAY_RESERVE(buffer->pool, buffer->pool_capacity, entries) ||
        !ARRAY_RESERVE(buffer->unused, buffer->unused_capacity, entries))
        return false;
    if (rows)
        fill_step(schedule, *random, size, rows);
    else
        fill_step(schedule, *random, size, NULL);
    return true;
}

void shuffle_drop_unread(struct shuffle_buffer *buffer)
{
    size_t kept = 0;
    for (size_t i = 0; i < buffer->copy_count; i++)
        if (buffer->pool[buffer->copies[i]].used)
            buffer->copies[kept++] = buffer->copies[i];
    buffer->copy_count = kept;
    if (buffer->waiting && !buffer->pool[buffer->entering].used)
        buffer->waiting = 0;
    for (uint32_t i = 0; i < buffer->pool_length; i++) {
        if (buffer->pool[i].count && !buffer->pool[i].used) {
            buffer->pool[i].count = 0;
            buffer->unused[buffer->unused_count++] = i;
        }
    }
}

bool shuffle_drain(struct shuffle_buffer *buffer, struct entry_queue *queue)
{
    if (!queue_reserve(queue, buffer->pool_length))
        return false;
    for (size_t i = 0; i < buffer->pool_length; i++)
        if (buffer->pool[i].used)
            queue_push(queue, buffer->pool[i]);
    buffer->pool_length = buffer->copy_count = 0;
    buffer->unused_count = buffer->waiting = 0;
    return true;
}
