/* Tells whether a file is still the one that was listed, where no index has a signature for each
 * sample. People touch their data to save it from purges, so a new time stamp only calls for a look
 * at how the file begins. */
#pragma once
#include "io/source/source.h"

/* Notes how local files begin. It gives up after a moment, and the rest are noted when read. */
void identity_note(const struct source *source);
/* Call it after a read from `fd`. Any thread may. */
bool identity_holds(struct source_file *listed, int fd);
