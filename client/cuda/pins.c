#include "client/cuda/pins.h"

#include <stdlib.h>
#include <sys/mman.h>

static uint8_t *pin_alias(const struct echod_memory *memory)
{
    /* With an old size of 0, mremap maps the same shared pages once more. */
    void *alias = mremap(memory->start, 0, memory->bytes, MREMAP_MAYMOVE);
    if (alias == MAP_FAILED)
        return NULL;
    unsigned flags = memory->writable ? 0 : CU_MEMHOSTREGISTER_READ_ONLY;
    if (driver.cuMemHostRegister(alias, memory->bytes, flags) == CUDA_SUCCESS)
        return alias;
    munmap(alias, memory->bytes);
    return NULL;
}

static struct pin *find_or_add(struct pins *pins, const struct echod_memory *memory)
{
    for (size_t i = 0; i < pins->count; i++)
        if (pins->all[i].id == memory->id)
            return &pins->all[i];
    struct pin *all = realloc(pins->all, (pins->count + 1) * sizeof *all);
    if (!all)
        return NULL;
    pins->all = all;
    all[pins->count] = (struct pin){ memory->id, 0, pin_alias(memory), memory->bytes };
    return &all[pins->count++];
}

const uint8_t *pins_translate(struct pins *pins, const struct echod_memory *memory,
                              const void *address, uint64_t now)
{
    struct pin *pin = memory ? find_or_add(pins, memory) : NULL;
    if (!pin)
        return NULL;
    pin->used_at = now;
    return pin->alias ? pin->alias + ((const uint8_t *)address - (const uint8_t *)memory->start)
                      : NULL;
}

void pins_drop_older(struct pins *pins, uint64_t than)
{
    for (size_t i = pins->count; i--;) {
        struct pin *pin = &pins->all[i];
        if (pin->used_at >= than)
            continue;
        if (pin->alias) {
            driver.cuMemHostUnregister(pin->alias);
            munmap(pin->alias, pin->bytes);
        }
        *pin = pins->all[--pins->count];
    }
}
