/* A data set that lives in its trainers: python://NAME/SAMPLES, or python://NAME where it has no
 * length. The daemon knows its size and nothing else, so it is in no table of formats that can be
 * read. */
#pragma once
#include "io/format/format.h"

extern const struct format python_format;

bool python_is_source(const struct stream_config *config);
/* In place of listing files. */
int python_list(struct source *source, const struct stream_config *config, struct error *err);
