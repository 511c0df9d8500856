#include "client/cuda/pins.h"

#include <stdlib.h>
#include <sys/mman.h>

static int pin_alias(struct pin *pin, const struct echod_memory *memory)
{
    /* With an old size of 0, mremap maps the same shared pages once more. */
    void *alias = mremap(memory->start, 0, memory->bytes, MREMAP_MAYMOVE);
    if (alias == MAP_FAILED)
        return cuda_fail(errno, "mremap: %m");
    int result = DRIVER(cuMemHostRegister, alias, memory->bytes,
                        memory->writable ? 0 : CU_MEMHOSTREGISTER_READ_ONLY);
    if (result < 0)
        munmap(alias, memory->bytes);
    else
        pin->alias = alias;
    return result;
}

int pins_translate(struct pins *pins, const struct echod_memory *memory, const void *address,
                   const uint8_t **pinned)
{
    *pinned = NULL;
    if (!memory)
        return 0;
    size_t i = 0;
    while (i < pins->count && pins->all[i].id != memory->id)
        i++;
    if (i == pins->count) {
        struct pin *all = realloc(pins->all, (pins->count + 1) * sizeof *all);
        if (!all)
            return cuda_fail(ENOMEM, "out of memory");
        pins->all = all;
        all[pins->count++] = (struct pin){ memory->id, NULL, memory->bytes };
        TRY(pin_alias(&all[i], memory));
    }
    if (pins->all[i].alias)
        *pinned = pins->all[i].alias + ((const uint8_t *)address - (const uint8_t *)memory->start);
    return 0;
}

static void drop(struct pins *pins, size_t index)
{
    struct pin *pin = &pins->all[index];
    if (pin->alias) {
        driver.cuMemHostUnregister(pin->alias);
        munmap(pin->alias, pin->bytes);
    }
    *pin = pins->all[--pins->count];
}

bool pins_any_stale(const struct pins *pins)
{
    for (size_t i = 0; i < pins->count; i++)
        if (!echod_memory_is_mapped(pins->all[i].id))
            return true;
    return false;
}

void pins_drop_stale(struct pins *pins)
{
    for (size_t i = pins->count; i--;)
        if (!echod_memory_is_mapped(pins->all[i].id))
            drop(pins, i);
}

void pins_drop_all(struct pins *pins)
{
    while (pins->count)
        drop(pins, 0);
}
