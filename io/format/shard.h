/* What tar and TFRecord shards have in common. */
#pragma once
#include "io/format/format.h"

/* Opens a window, which unpacks a compressed file. Call window_close, whatever the result. */
int shard_open(struct window *window, const struct input_context *context, uint32_t file,
               struct error *err);
/* Refuses a shard that doesn't begin as a `kind` does, of which `length` bytes were there. */
int shard_refuse_start(size_t length, const char *kind, struct error *err);
int shard_add_entry(struct shard_index *index, struct index_entry entry, struct error *err);
/* Copies bytes to the end of a record, unless `out` is null. */
int shard_append(struct window *window, uint64_t offset, size_t length, struct record **out,
                 struct error *err);
