/* One number for each sample, such as its class, to choose samples by. */
#pragma once
#include "io/source/source.h"

/* Writes the value of an int or float field to `out[sample]`, or NAN for a bad sample. The field
 * need not be one of the stream's. Every sample is read, unless the format `holds` the field. Only
 * for a source that isn't read in shard order. */
int source_numbers(const struct source *source, const struct field_config *field, double *out,
                   struct error *err);
/* Says why a sample got NAN. */
void source_explain_number(const struct source *source, const struct field_config *field,
                           uint64_t sample, struct error *why);
