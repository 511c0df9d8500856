#include "io/codec/jpeg/landmarks.h"

#include <stdlib.h>

static size_t bytes_for(uint32_t count)
{
    return sizeof(struct landmarks) + count * sizeof(struct landmark);
}

static void discard(struct landmark_table *landmark_table, struct landmarks *marks)
{
    if (marks)
        landmark_table->bytes -= bytes_for(marks->count);
    free(marks);
}

struct landmark_table *landmark_table_new(uint64_t samples)
{
    struct landmark_table *landmark_table = calloc(1, sizeof *landmark_table);
    void *slots = calloc(samples, sizeof *landmark_table->samples);
    if (landmark_table && slots) {
        landmark_table->samples = slots;
        landmark_table->count = samples;
        return landmark_table;
    }
    free(landmark_table);
    free(slots);
    return NULL;
}

void landmark_table_clear(struct landmark_table *landmark_table)
{
    for (uint64_t i = 0; landmark_table && landmark_table->bytes && i < landmark_table->count; i++)
        if (atomic_load_explicit(&landmark_table->samples[i], memory_order_relaxed))
            discard(landmark_table, atomic_exchange(&landmark_table->samples[i], NULL));
}

void landmark_table_free(struct landmark_table *landmark_table)
{
    landmark_table_clear(landmark_table);
    if (landmark_table)
        free((void *)landmark_table->samples);
    free(landmark_table);
}

struct landmarks *landmarks_take(const struct landmarks_use *use, uint32_t signature,
                                 uint32_t count)
{
    struct landmark_table *landmark_table = use->landmark_table;
    if (!landmark_table->limit_bytes)
        return NULL;
    struct landmarks *marks = atomic_exchange(&landmark_table->samples[use->sample], NULL);
    if (marks && marks->signature == signature && marks->count == count)
        return marks;
    discard(landmark_table, marks);
    marks = landmark_table->bytes + bytes_for(count) <= landmark_table->limit_bytes
                ? malloc(bytes_for(count))
                : NULL;
    if (marks) {
        *marks = (struct landmarks){ signature, 0, count };
        landmark_table->bytes += bytes_for(count);
    }
    return marks;
}

void landmarks_return(const struct landmarks_use *use, struct landmarks *marks)
{
    /* A limit that has fallen is met bit by bit, as samples come round. */
    if (use->landmark_table->bytes <= use->landmark_table->limit_bytes)
        marks = atomic_exchange(&use->landmark_table->samples[use->sample], marks);
    discard(use->landmark_table, marks);
}
