#include "daemon/flow/read_list.h"

#include <string.h>

#include "base/array.h"
#include "base/util.h"

/* 64 MiB: over a hundred times what the default buffer needs at a batch of 256. */
enum { MAX_LISTED = 1 << 22 };

static void forget_before(struct read_list *list, uint64_t read)
{
    size_t gone = read > list->first ? MIN(read - list->first, list->count) : 0;
    if (gone <= list->count / 2)
        return;
    memmove(list->reads, list->reads + gone, (list->count - gone) * sizeof *list->reads);
    list->first += gone;
    list->count -= gone;
}

bool read_list_add(struct read_list *list, const struct list_message *message, uint64_t samples)
{
    if (!list->count)
        list->first = message->first_read;
    if (message->count > WIRE_MAX_LISTED || message->first_read > INT64_MAX ||
        message->first_read - list->first > list->count)
        return false;
    list->count = message->first_read - list->first;
    list->end_step = message->end_step;
    forget_before(list, message->oldest_read);
    if (list->count > MAX_LISTED ||
        !ARRAY_RESERVE(list->reads, list->capacity, list->count + WIRE_MAX_LISTED))
        return false;
    for (uint32_t i = 0; i < message->count; i++) {
        const struct echod_listed_read *read = &message->reads[i];
        if (read->sample >= samples)
            return false;
        list->reads[list->count++] =
            (struct pass_sample){ read->key % (INT64_MAX / samples), read->sample };
    }
    return true;
}

void read_list_clear(struct read_list *list)
{
    free(list->reads);
    *list = (struct read_list){ 0 };
}
