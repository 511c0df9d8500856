/* Parquet files, read in place. Only the columns that the fields need are touched. Rows come in
 * global order where each can be reached cheaply, and otherwise by row group. */
#pragma once
#include "io/format/format.h"

extern const struct format parquet_format, parquet_windows_format;
