/* CSV, TSV and JSON Lines tables, which are held in memory. A row is a sample, and its cells may
 * name files. */
#pragma once
#include "io/format/format.h"

extern const struct format table_format;
