/* Keeps a caller to the folders and URLs of an allow list. A null list allows everything.
 * A refusal is -EPERM. */
#pragma once
#include "base/array.h"
#include "base/error.h"

/* Judges a path by where its links lead, and one that doesn't exist by the part that does. */
int access_check(const struct strings *allow, const char *location, struct error *err);
/* Judges an open file, since a link may have changed after its path was checked. */
bool access_allows_fd(const struct strings *allow, int fd);
int access_refuse(const char *location, struct error *err);
