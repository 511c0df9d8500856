/* Pinned views of libechod's shared memory. Each is a second mapping of the same pages, so it stays
 * sound when libechod unmaps its own. The caller has the CUDA context current. */
#pragma once
#include <stdbool.h>

#include "client/cuda/driver.h"
#include "client/include/echod.h"

struct pins {
    struct pin {
        uint64_t id;
        uint8_t *alias; /* null where the driver wouldn't pin the memory */
        size_t bytes;
    } * all;
    size_t count;
};

/* Sets `*pinned` to where `address` is in pinned memory, or to null. Only the first try at a piece
 * of memory can fail. */
int pins_translate(struct pins *pins, const struct echod_memory *memory, const void *address,
                   const uint8_t **pinned);
/* Whether a pin keeps pages alive that libechod has given up. */
bool pins_any_stale(const struct pins *pins);
/* No copy from the dropped pins may be in flight. */
void pins_drop_stale(struct pins *pins);
void pins_drop_all(struct pins *pins);
