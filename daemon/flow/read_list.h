/* The order of a trainer that lists its reads itself, from a sampler of its own. It holds the reads
 * from the oldest that still has uses to a little past the plan. The trainer owns it. */
#pragma once
#include <stddef.h>

#include "client/include/protocol.h"
#include "echo/plan/order.h"

struct read_list {
    struct pass_sample *reads;
    size_t count, capacity;
    uint64_t first;    /* the number of reads[0] */
    uint64_t end_step; /* steps from here on wait for more of the list */
};

/* Returns false if the message makes no sense for a source of that many samples, or memory has run
 * out. */
bool read_list_add(struct read_list *list, const struct list_message *message, uint64_t samples);
void read_list_clear(struct read_list *list);

static inline uint64_t read_list_end(const struct read_list *list)
{
    return list->first + list->count;
}

/* Null if the read isn't listed. */
static inline const struct pass_sample *read_list_find(const struct read_list *list, uint64_t read)
{
    return read - list->first < list->count ? &list->reads[read - list->first] : NULL;
}

/* The key under which trainers share a listed read. No order of the daemon's own gives it. */
static inline uint64_t read_list_key(const struct pass_sample *read, uint64_t samples)
{
    return UINT64_C(1) << 63 | (read->pass * samples + read->sample);
}
