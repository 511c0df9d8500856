/* Pinned views of libechod's shared memory. Each is a second mapping of the same pages, so it stays
 * sound when libechod unmaps its own. The caller has the CUDA context current. */
#pragma once
#include <stddef.h>

#include "client/cuda/driver.h"
#include "client/include/echod.h"

struct pins {
    struct pin {
        uint64_t id, used_at;
        uint8_t *alias; /* null where the driver wouldn't pin the memory */
        size_t bytes;
    } * all;
    size_t count;
};

/* Returns where `address` is in pinned memory, or null. `now` counts uploads. */
const uint8_t *pins_translate(struct pins *pins, const struct echod_memory *memory,
                              const void *address, uint64_t now);
/* Drops the pins that were last used before that upload. No copy from them may be in flight. */
void pins_drop_older(struct pins *pins, uint64_t than);
