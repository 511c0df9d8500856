/* Finds the samples in tar and TFRecord shards, several shards at once. A sequential source is
 * only counted. The result is kept in the state directory, and used again while it is fresh. */
#pragma once
#include "io/source/source.h"

int index_shards(struct source *source, const struct index_options *options, struct error *err);

/* Returns whether there was a saved index that is whole and matches the files. */
bool index_file_load(struct source *source, const char *state_dir);
int index_file_save(const struct source *source, const char *state_dir, struct error *err);
/* The same as loading, from the file's descriptor. */
bool index_file_read(struct source *source, int fd);

/* One shard's part of the index. */
struct shard_index {
    struct index_entry *entries;
    struct index_piece *pieces;
    size_t count, capacity, piece_count;
    char hidden[128]; /* a member that was skipped for its hidden folder, or empty */
};

struct window;
/* The caller frees the entries and pieces, also on failure. */
int shard_scan(struct window *window, enum source_format format, struct shard_index *index,
               struct error *err);
