/* Completes a stream's fields from what its source has. */
#pragma once
#include "io/source/source.h"

/* Appends the names that the first samples have, and those that are common further on. */
int fields_usual_names(const struct source *source, struct strings *names, struct error *err);
/* Gives a config without fields the usual ones. Then ties boxes to their image, and labels to
 * their boxes, where the settings leave that open, and gives labels their classes. */
int fields_complete(struct source *source, struct stream_config *config, struct error *err);
