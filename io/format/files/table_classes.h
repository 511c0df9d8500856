/* What a table's columns hold, and the classes of those that are labels. */
#pragma once
#include "io/format/columns.h"
#include "io/format/files/cells.h"
#include "io/format/source_data.h"

/* Describes each column, from rows all over the table. */
int table_survey(const struct cells *cells, struct table_column *columns, struct error *err);

/* Adds a notice if only cells such as "1.200" or "inf" keep a column from being whole numbers. */
void table_doubt_fractions(const struct cells *cells, const char *name, struct notices *notices);

/* What is known of a table beyond its cells. Each is the place of a column, or -1. */
struct table_hints {
    int names;  /* its cells are names, even if all are numerals */
    int images; /* a row with no file name there, such as one of totals, adds no class */
};

/* Gives each int and multi_hot field its classes, and the source those of its label. */
int table_find_classes(const struct cells *cells, struct table_hints hints, struct source *source,
                       struct stream_config *config, struct error *err);
/* Whether a cell stands for a gap among numbers, as "NA" does. */
bool table_is_gap(struct span_of_text cell);
