/* Indexes WebDataset shards, several at once. A sample is a run of members with one key. */
#pragma once
#include "io/source.h"

int shards_index(struct source *source, struct error *err);
/* Folds one member into an extent's signature, which starts at 0. Saved loader states depend on
 * these values. */
uint32_t shards_sign(uint32_t signature, const char *key, const char *extension, uint64_t size);
