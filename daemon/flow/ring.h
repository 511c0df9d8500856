/* A ring is the shared memory in which one trainer gets its batches. The trainer owns it, and frees
 * it once no worker writes to it. Rings are paid for out of --memory before anything else. */
#pragma once
#include "daemon/flow/batch.h"
#include "daemon/flow/flow.h"

struct ring {
    uint8_t *memory;
    unsigned slot_count;
    struct batch batches[WIRE_MAX_SLOTS];
};

/* Checks that the smallest ring would fit, if nothing else were running. */
int ring_check_size(size_t memory_bytes, const struct stream_spec *spec, struct error *err);
/* Returns the descriptor of a zeroed ring's new memory, which has fewer slots when memory is short.
 * Call ring_close afterwards, whatever the result. */
int ring_open(struct ring *ring, struct flow *flow, struct error *err);
void ring_close(struct ring *ring, struct flow *flow);
/* The lowest batch in that state, and with `step` for that step; or null. */
struct batch *ring_find(struct ring *ring, enum batch_state state, const uint64_t *step);
/* Releases all batches in that state. */
void ring_release(struct ring *ring, enum batch_state state);
