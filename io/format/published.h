/* A published index lies beside tar or TFRecord shards, and travels with them. It gives each
 * shard's count and, unless the shard is compressed, its samples' places, so that no reader has to
 * fetch a shard to learn those. Only the parts that are needed are read. Any thread may use one. */
#pragma once
#include "io/format/format.h"

#define PUBLISHED_NAME "echod-index"

struct published;

/* Gives null where there is no index, or one that lacks any of the source's shards. */
int published_open(const struct source *source, struct published **out, struct error *err);
void published_close(struct published **published);
#define AUTO_PUBLISHED __attribute__((cleanup(published_close)))

uint64_t published_count(const struct published *published, uint32_t file);
/* Whether it has the places of all shards' samples. */
bool published_has_places(const struct published *published);
/* Fails for a shard that is not the one that was indexed. The caller frees the entries and pieces.
 */
int published_read(const struct published *published, uint32_t file, const atomic_bool *stop,
                   struct shard_index *index, struct error *err);

/* For compressed shards. */
typedef int record_counter(const struct source *source, const struct input_context *context,
                           uint32_t file, uint64_t *count, struct error *err);
/* Reads all the source's shards, and writes their index to a local file. */
int published_write(struct source *source, const char *path, record_counter *counter,
                    struct progress *progress, uint64_t *samples, struct error *err);
