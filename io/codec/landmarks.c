#include "io/codec/landmarks.h"

#include <stdlib.h>

static size_t bytes_for(uint32_t count)
{
    return sizeof(struct landmarks) + count * sizeof(struct landmark);
}

static void discard(struct atlas *atlas, struct landmarks *marks)
{
    if (marks)
        atlas->bytes -= bytes_for(marks->count);
    free(marks);
}

struct atlas *atlas_new(uint64_t samples)
{
    struct atlas *atlas = calloc(1, sizeof *atlas);
    void *slots = calloc(samples, sizeof *atlas->samples);
    if (atlas && slots) {
        atlas->samples = slots;
        atlas->count = samples;
        return atlas;
    }
    free(atlas);
    free(slots);
    return NULL;
}

void atlas_clear(struct atlas *atlas)
{
    for (uint64_t i = 0; atlas && atlas->bytes && i < atlas->count; i++)
        if (atomic_load_explicit(&atlas->samples[i], memory_order_relaxed))
            discard(atlas, atomic_exchange(&atlas->samples[i], NULL));
}

void atlas_free(struct atlas *atlas)
{
    atlas_clear(atlas);
    if (atlas)
        free((void *)atlas->samples);
    free(atlas);
}

struct landmarks *landmarks_take(const struct landmarks_use *use, uint32_t signature,
                                 uint32_t count)
{
    struct atlas *atlas = use->atlas;
    if (!atlas->limit_bytes)
        return NULL;
    struct landmarks *marks = atomic_exchange(&atlas->samples[use->sample], NULL);
    if (marks && marks->signature == signature && marks->count == count)
        return marks;
    discard(atlas, marks);
    marks = atlas->bytes + bytes_for(count) <= atlas->limit_bytes ? malloc(bytes_for(count)) : NULL;
    if (marks) {
        *marks = (struct landmarks){ signature, 0, count };
        atlas->bytes += bytes_for(count);
    }
    return marks;
}

void landmarks_return(const struct landmarks_use *use, struct landmarks *marks)
{
    /* A limit that has fallen is met bit by bit, as samples come round. */
    if (use->atlas->bytes <= use->atlas->limit_bytes)
        marks = atomic_exchange(&use->atlas->samples[use->sample], marks);
    discard(use->atlas, marks);
}
