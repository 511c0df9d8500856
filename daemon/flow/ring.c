#include "daemon/flow/ring.h"

#include <sys/mman.h>

#include "base/invariant.h"
#include "base/shared_memory.h"
#include "base/text.h"

/* One batch in hand, one on its way there, and one being filled. */
enum { MIN_SLOTS = 3 };

static int check_room(const struct stream_spec *spec, size_t room, size_t memory_bytes,
                      struct error *err)
{
    if (MIN_SLOTS * spec->slot_charge <= room)
        return 0;
    return fail(
        err, ENOMEM,
        "a trainer needs room for %d batches of %s, but %s of the daemon's %s is free; raise "
        "--memory or lower batch_size",
        MIN_SLOTS, text_size(spec->slot_charge).text, text_size(room).text,
        text_size(memory_bytes).text);
}

int ring_check_size(size_t memory_bytes, const struct stream_spec *spec, struct error *err)
{
    return check_room(spec, memory_bytes, memory_bytes, err);
}

int ring_open(struct ring *ring, struct flow *flow, struct error *err)
{
    struct host *host = flow->host;
    const struct stream_spec *spec = flow->spec;
    size_t room = host->memory_bytes - host->ring_bytes;
    TRY(check_room(spec, room, host->memory_bytes, err));
    /* A quarter at most, so there is some left for other trainers and for echoes. */
    ring->slot_count = (unsigned)CLAMP(room / 4 / spec->slot_charge, MIN_SLOTS, WIRE_MAX_SLOTS);
    host->ring_bytes += ring->slot_count * spec->slot_charge;
    host_request_rebalance(host);
    for (unsigned i = 0; i < ring->slot_count; i++) {
        list_init(&ring->batches[i].bad);
        ring->batches[i].rows = calloc(spec->config->batch_size, sizeof(struct row));
        if (!ring->batches[i].rows)
            return fail_memory(err);
    }
    size_t bytes = ring->slot_count * spec->layout.slot_bytes;
    int fd = shared_memory_new("echod-ring", bytes, SHARE_WRITABLE, &ring->memory);
    if (fd < 0)
        return fail(err, -fd, "cannot make a ring of %s: %m", text_size(bytes).text);
    for (unsigned i = 0; i < ring->slot_count; i++)
        ring->batches[i].slot.memory = ring->memory + i * spec->layout.slot_bytes;
    return fd;
}

void ring_close(struct ring *ring, struct flow *flow)
{
    for (unsigned i = 0; i < ring->slot_count; i++) {
        ASSERT(ring->batches[i].state == BATCH_FREE);
        free(ring->batches[i].rows);
    }
    if (ring->memory)
        munmap(ring->memory, ring->slot_count * flow->spec->layout.slot_bytes);
    flow->host->ring_bytes -= ring->slot_count * flow->spec->slot_charge;
    host_request_rebalance(flow->host);
}

struct batch *ring_find(struct ring *ring, enum batch_state state, const uint64_t *step)
{
    for (struct batch *batch = ring->batches; batch < ring->batches + ring->slot_count; batch++)
        if (batch->state == state && (!step || batch->step == *step))
            return batch;
    return NULL;
}

void ring_release(struct ring *ring, enum batch_state state)
{
    for (struct batch *batch; (batch = ring_find(ring, state, NULL));)
        batch_release(batch);
}
