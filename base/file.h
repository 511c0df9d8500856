/* Whole files: read at once, and replaced so that a crash leaves the old or the new. */
#pragma once
#include <stdbool.h>
#include <sys/uio.h>

#include "base/error.h"

/* Reads to the end, so that a pipe works too. The caller frees `*text`, also on failure. A null
 * byte follows it. Messages don't name the file. */
int file_read_all(int fd, size_t most_bytes, char **text, size_t *length, struct error *err);
/* These return 0 or a negative errno, which is -ENODATA where the file ends too soon. */
int file_read_at(int fd, void *out, size_t length, uint64_t offset);
int file_write_all(int fd, const void *bytes, size_t length);
/* Makes the folder and those above it. */
int file_make_folders(const char *path, unsigned mode);

/* Readable by the owner alone. Makes the file's folder if need be. */
int file_replace(const char *path, const struct iovec *parts, size_t count, struct error *err);
