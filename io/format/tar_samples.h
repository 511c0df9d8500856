/* Finds the samples of a tar shard, for an index or as it goes by. */
#pragma once
#include "io/format/format.h"

int tar_samples_scan(struct window *window, struct shard_index *index, struct error *err);
extern const struct split tar_samples_split;
