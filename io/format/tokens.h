/* Token files: bare, llm.c's, Megatron's or .npy. A sample is a window of `sequence_length` + 1
 * tokens within one file. */
#pragma once
#include "io/format/format.h"

extern const struct format tokens_format;
