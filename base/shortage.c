#include "base/shortage.h"

static _Thread_local unsigned failures;

void *shortage_allocate(size_t bytes)
{
    void *memory = malloc(bytes);
    failures += !memory;
    return memory;
}

unsigned shortage_mark(void)
{
    return failures;
}

int shortage_check(unsigned mark, struct error *err)
{
    return failures == mark ? 0 : fail_memory(err);
}
