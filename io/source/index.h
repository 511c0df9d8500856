/* Finds the samples in shards, several shards at once. In shard order they are only
 * counted. The result is kept in the state directory, and used again while it is fresh. */
#pragma once
#include "io/source/source.h"

int index_shards(struct source *source, const struct index_options *options, struct error *err);

/* Returns whether there was a saved index that is whole and matches the files. */
bool index_file_load(struct source *source, const char *state_dir);
int index_file_save(const struct source *source, const struct notices *notices,
                    const char *state_dir, struct error *err);
/* The same as loading, from the file's descriptor. */
bool index_file_read(struct source *source, int fd);
