/* A tap reads one shard on a thread of its own, a little ahead of whoever takes its records. */
#pragma once
#include <pthread.h>

#include "io/source/splitter.h"

/* It reads in bursts: up to this much, and again once half has been taken. */
#define TAP_QUEUE_BYTES (2 * MIB)

/* What all the taps of one taker share. */
struct tap_room {
    const struct source *source;
    struct input_meter *meter;
    pthread_mutex_t lock;
    pthread_cond_t news; /* for the taker */
    atomic_bool stopping;
};

struct tap;

/* Starts at record `first`. `expected` is the shard's count of records, or -1. */
int tap_open(struct tap_room *room, uint32_t file, uint64_t first, int64_t expected,
             struct tap **out, struct error *err);
/* Waits for the next record. Returns 1 with it, or 0 at the shard's end. */
int tap_take(struct tap *tap, struct record **record, struct error *err);
/* Whether it has read all that it will. */
bool tap_is_done(const struct tap *tap);
void tap_close(struct tap **tap);
