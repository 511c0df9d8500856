/* The table of formats, and the choice of a row. */
#pragma once
#include "io/format/format.h"

/* Ended by a null, in the order in which they are asked. */
extern const struct format *const formats[];

/* The format that the settings call for, or null. */
const struct format *format_named(const struct stream_config *config);
/* Judges a file by its name and how it begins. Null for a kind that foreign.h names. */
const struct format *format_of_file(const char *path, const uint8_t *start, size_t length);
/* Appends the files directly in a folder that are named like the source's format's. With no format
 * yet, like those of any format that is `found_in_folders`. */
int format_find_files(const struct source *source, const char *folder, struct strings *files,
                      struct error *err);
