#include "io/sample/record.h"

bool record_extend(struct record **record, size_t more_bytes)
{
    size_t length = (*record ? (*record)->length : 0) + more_bytes;
    struct record *longer = realloc(*record, sizeof *longer + length);
    if (!longer)
        return false;
    *longer = (struct record){ .references = 1, .length = length };
    *record = longer;
    return true;
}

struct record *record_share(struct record *record)
{
    atomic_fetch_add_explicit(&record->references, 1, memory_order_relaxed);
    return record;
}

void record_release(struct record **record)
{
    if (*record && !--(*record)->references)
        free(*record);
    *record = NULL;
}
