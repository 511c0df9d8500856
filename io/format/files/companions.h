/* A companion is a file that belongs with a sample's first file, such as a caption or a mask. It
 * has the same stem, and lies beside that file or at the same place under the field's `folder`. */
#pragma once
#include "io/format/format.h"

/* Whether `path` is a folder that some field names, and so holds no samples. */
bool companions_lie_in(const struct stream_config *config, const char *root, const char *path);
/* Whether some of the first samples have a file beside them that the field could take. */
bool companions_exist(const struct source *source, const struct field_config *field);
/* Adds a file to each sample for the fields whose bits are set in `fields`, and sets their `file`.
 * With `may_drop`, the samples were found by looking through folders, so files that turn out to be
 * companions are no samples. */
int companions_add(struct source *source, struct stream_config *config, unsigned fields,
                   bool may_drop, struct error *err);
/* The same, for the fields that a format has no value for. `own_names` are those that it has. */
int companions_complete(struct source *source, struct stream_config *config, const char *own_names,
                        bool may_drop, struct error *err);
