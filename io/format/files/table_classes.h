/* What a table's columns hold, and the classes of those that are labels. */
#pragma once
#include "io/format/columns.h"
#include "io/format/files/cells.h"
#include "io/format/source_data.h"

/* Describes each column, from rows all over the table. */
int table_survey(const struct cells *cells, struct table_column *columns, struct error *err);
/* Gives each int and multi_hot field its classes, and the source those of its label. The cells
 * of `names_column` are names, even if all are numerals. */
int table_find_classes(const struct cells *cells, struct source *source,
                       struct stream_config *config, const char *names_column, struct error *err);
/* Whether a cell stands for a gap among numbers, as "NA" does. */
bool table_is_gap(struct span_of_text cell);
