/* A record is one sample's bytes, as any intake delivers them. Whoever makes one has it alone until
 * it is shared. After that it doesn't change, and any thread may share or release it. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>

#include "base/list.h"
#include "base/util.h"

#define MAX_SAMPLE_BYTES (1024 * MIB)

/* Whole files, a run of tar members, a TFRecord with its framing, or a window of tokens. */
struct raw_sample {
    const uint8_t *bytes;
    size_t length;
    uint64_t number; /* within its file */
    uint32_t file;
    uint64_t pass; /* on which a window's place depends */
};

struct record {
    struct list link;
    atomic_uint references;
    uint32_t file;
    uint64_t number; /* within its file */
    uint64_t pass, id;
    size_t length;
    uint8_t bytes[];
};

/* Makes, or lengthens, a record that isn't shared yet. Returns false when memory runs out. */
bool record_extend(struct record **record, size_t more_bytes);
struct record *record_share(struct record *record);
/* Drops the reference in `*record`, if there is one, and clears the pointer. */
void record_release(struct record **record);

static inline struct raw_sample record_raw(const struct record *record)
{
    return (struct raw_sample){ record->bytes, record->length, record->number, record->file,
                                record->pass };
}
