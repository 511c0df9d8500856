/* Hugging Face's image folders, in which metadata.csv or metadata.jsonl describes each file. */
#pragma once
#include "io/format/files/cells.h"
#include "io/format/source_data.h"

#define FILE_NAME_COLUMN "file_name"

/* Appends the folder's metadata file, if it has one with that column, and then returns 1. */
int metadata_find(struct source *source, const char *folder, struct strings *files,
                  struct error *err);
/* Puts the rows into the order of an image folder. With `with_classes`, rows that lie in several
 * subfolders get the column "cls", and then it returns 1. So metadata changes neither a folder's
 * order nor its labels. */
int metadata_arrange(struct cells *cells, bool with_classes, struct error *err);
/* Counts the folder's images that are none of the source's files. */
int metadata_note_unlisted(struct source *source, const char *folder, struct error *err);
