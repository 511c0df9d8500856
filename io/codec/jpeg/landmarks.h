/* Landmarks say where blocks start in a JPEG's entropy data, so that a later pass can jump to its
 * crop. They take about 1% of the file, hold no pixel, and never change a result. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct landmarks {
    uint32_t signature; /* of the data that they were made from */
    uint32_t known, count;
    struct __attribute__((packed)) landmark {
        uint32_t bit;
        int16_t dc[3];
    } all[];
};

/* Those of a source's samples, for as many as the limit allows. Any thread may use it. */
struct landmark_table {
    _Atomic(struct landmarks *) *samples;
    uint64_t count;
    atomic_size_t bytes, limit_bytes;
};

/* One decode's hold on a sample's landmarks. */
struct landmarks_use {
    struct landmark_table *landmark_table;
    uint64_t sample;
};

/* Returns null when memory runs out. */
struct landmark_table *landmark_table_new(uint64_t samples);
void landmark_table_free(struct landmark_table *landmark_table);
/* Forgets all that isn't in use. */
void landmark_table_clear(struct landmark_table *landmark_table);

/* Takes the sample's landmarks, or makes empty ones. Returns null where there is no room. */
struct landmarks *landmarks_take(const struct landmarks_use *use, uint32_t signature,
                                 uint32_t count);
void landmarks_return(const struct landmarks_use *use, struct landmarks *marks);
