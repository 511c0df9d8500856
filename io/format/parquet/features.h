/* Hugging Face's `datasets` describes a file's columns in JSON in its footer: which are images or
 * audio, and what the classes of a ClassLabel are called. */
#pragma once
#include <jansson.h>

#include "io/format/parquet/file/footer.h"

/* Null where there is no such description. The other functions take that too. */
json_t *features_parse(const struct parquet_footer *footer);
/* "Image", "Audio", "ClassLabel" and so on, or an empty string. */
const char *features_type(const json_t *features, const char *column);
/* Appends the names of a ClassLabel's classes. Returns false when memory runs out. */
bool features_labels(const json_t *features, const char *column, struct strings *labels);
