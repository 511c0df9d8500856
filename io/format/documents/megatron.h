/* Finds where documents start, from Megatron's .idx files. Small ones are held in memory, and the
 * others are searched in place for each window. Any thread may ask. */
#pragma once
#include "io/format/source_data.h"

struct megatron_index {
    char *location;
    uint64_t sequences, entries; /* of the list of documents, which has one more than there are */
    uint8_t *held;               /* the sequences' offsets and that list, or null */
};

/* `*room` is the memory left for holding indexes. Messages don't name the data file. */
int megatron_open(struct megatron_index *index, const struct fileset *set, const char *location,
                  uint64_t *room, struct error *err);
void megatron_close(struct megatron_index *index);

/* A run of tokens in a data file. */
struct token_run {
    uint64_t offset, file_bytes;
    uint32_t count, token_bytes;
};

/* Sets `marks` to 0 for each of the run's tokens that starts a document. */
int megatron_mark_starts(const struct megatron_index *index, const struct fileset *set,
                         struct token_run run, int64_t *marks, struct error *err);
