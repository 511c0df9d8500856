/* Parses the text of a table into cells. Messages give the line, and don't name the file. */
#pragma once
#include "io/format/files/cells.h"
#include "io/format/notices.h"

/* Each appends a file's rows. The text is UTF-8, and a null byte follows it. */

/* CSV with commas, semicolons, tabs or bars. Without a header, the columns are "1", "2", ... */
int table_parse_csv(struct span_of_text text, struct cells *cells, struct notices *notices,
                    struct error *err);
/* JSON Lines, or one JSON list of objects. A nested object's values are the columns "a.b". */
int table_parse_json(struct span_of_text text, struct cells *cells, struct error *err);

/* Whether a cell is the path or URL of an image. */
bool table_names_image(struct span_of_text cell);
