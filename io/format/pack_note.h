/* The note that `echoctl pack` leaves beside its shards, with the class names. */
#pragma once
#include "io/format/source_data.h"

#define PACK_NOTE_NAME "echod-pack.json"

int pack_note_write(const char *folder, const struct strings *shards, const struct strings *classes,
                    uint64_t samples, struct error *err);
/* Takes the classes from a note that lists the source's first shard, if there is one. */
int pack_note_read(struct source *source, struct error *err);
