/* Token files: bare, llm.c's, Megatron's or .npy. A sample is a window of `sequence_length` + 1
 * tokens within one file. */
#pragma once
#include "io/sample/sample.h"

extern const struct sample_format tokens_format;

bool tokens_look_likely(const char *path, const uint8_t *start, size_t length);
/* Megatron's data may be named by its prefix or its .idx file. Puts the .bin files in their place,
 * and then sets a format that was open. */
int tokens_name_data_files(struct strings *paths, enum source_format *format, struct error *err);
int tokens_index(struct source *source, const struct stream_config *config, struct error *err);
struct extent tokens_extent(const struct source *source, uint32_t file, uint64_t pass,
                            uint64_t sample);
