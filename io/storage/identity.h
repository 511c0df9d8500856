/* Tells whether a file is still the one that was listed, where no index has a signature for each
 * sample. People touch their data to save it from purges, so a new time stamp only calls for a look
 * at how the file begins. */
#pragma once
#include "io/storage/fileset.h"

/* Notes how local files begin. It gives up after a moment, and the rest are noted when read. */
void identity_note(const struct fileset *set);
/* Call it after a read from `fd`. Any thread may. */
bool identity_holds(struct stored_file *listed, int fd);
