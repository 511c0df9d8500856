/* Cuts one shard into records as it goes by. A splitter belongs to one thread. */
#pragma once
#include "base/list.h"
#include "io/format/webdataset.h"

/* One sample's bytes. Any thread may share or release it. */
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
    return (struct raw_sample){ record->bytes, record->length, record->number, record->file };
}

struct splitter {
    const struct source *source;
    uint32_t file;
    uint64_t records; /* so far */
    struct window window;
    uint64_t offset;
    struct member_walk walk;
    bool member_waits, ended;
};

/* Call splitter_close afterwards, whatever the result. Messages name the shard. */
int splitter_open(struct splitter *splitter, const struct source *source,
                  const struct input_context *context, uint32_t file, struct error *err);
/* Returns 1 for a record, and 0 at the end. With a null `out`, it is passed over. */
int splitter_next(struct splitter *splitter, struct record **out, struct error *err);
void splitter_close(struct splitter *splitter);
