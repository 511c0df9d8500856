/* Cuts one shard into records, through its format's `split`. */
#pragma once
#include "io/source/source.h"

/* Call splitter_close afterwards, whatever the result. Messages name the shard. */
int splitter_open(struct splitter *splitter, const struct source *source,
                  const struct input_context *context, uint32_t shard, struct error *err);
/* Returns 1 for a record, and 0 at the end. With a null `out`, it is passed over. */
int splitter_next(struct splitter *splitter, struct record **out, struct error *err);
void splitter_close(struct splitter *splitter);
