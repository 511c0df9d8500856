/* The paper's schedule: repeat each unit, then pass the copies through a shuffle buffer.
 * A unit becomes a read only when its first copy leaves. Reads come in random order anyway, so
 * batches are distributed as in the paper, yet the source is still read in sequence. */
#include "base/util.h"
#include "echo/plan/schedule_state.h"

static void release_entry(struct shuffle_buffer *buffer, uint32_t index)
{
    buffer->pool[index] = (struct entry){ .read = buffer->free_entry };
    buffer->free_entry = index + 1;
}

static bool admit_entry(struct schedule *schedule)
{
    struct shuffle_buffer *buffer = &schedule->shuffle;
    if (buffer->free_entry) {
        buffer->entering = buffer->free_entry - 1;
        buffer->free_entry = (uint32_t)buffer->pool[buffer->entering].read;
    } else if (ARRAY_RESERVE(buffer->pool, buffer->pool_capacity, buffer->pool_length + 1)) {
        buffer->entering = (uint32_t)buffer->pool_length++;
    } else {
        return false;
    }
    buffer->pool[buffer->entering] = schedule_new_entry(schedule);
    buffer->waiting = buffer->pool[buffer->entering].count;
    return true;
}

bool shuffle_next(struct schedule *schedule, struct random *random, struct use *rows)
{
    struct shuffle_buffer *buffer = &schedule->shuffle;
    uint32_t width = schedule_width(schedule);
    size_t size = MAX(1, (size_t)schedule->wanted.buffer * width / schedule->batch_size);
    if (!ARRAY_RESERVE(buffer->copies, buffer->copy_capacity, size))
        return false;

    for (uint32_t index = 0; index < width; index++) {
        for (; buffer->copy_count < size; buffer->waiting--) {
            if (!buffer->waiting && !admit_entry(schedule))
                return false;
            buffer->copies[buffer->copy_count++] = buffer->entering;
        }
        uint32_t *copy = &buffer->copies[random_below(random, buffer->copy_count)];
        struct entry *entry = &buffer->pool[*copy];
        schedule_use(schedule, entry, rows, index);
        if (entry->used == entry->count)
            release_entry(buffer, *copy);
        *copy = buffer->copies[--buffer->copy_count];
    }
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
    for (uint32_t i = 0; i < buffer->pool_length; i++)
        if (buffer->pool[i].count && !buffer->pool[i].used)
            release_entry(buffer, i);
}

bool shuffle_drain(struct shuffle_buffer *buffer, struct entry_queue *queue)
{
    if (!queue_reserve(queue, buffer->pool_length))
        return false;
    for (size_t i = 0; i < buffer->pool_length; i++)
        if (buffer->pool[i].used)
            queue_push(queue, buffer->pool[i]);
    buffer->pool_length = buffer->copy_count = 0;
    buffer->free_entry = buffer->waiting = 0;
    return true;
}
