/* WebDataset: tar shards, in which the members with one key make a sample. */
#pragma once
#include "io/format/format.h"

extern const struct format webdataset_format;
