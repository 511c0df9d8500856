/* TFRecord's framing: a length and its checksum, the data, and the data's checksum. */
#pragma once
#include "io/storage/window.h"

enum { TFRECORD_HEADER_BYTES = 12, TFRECORD_TRAILER_BYTES = 4 };

uint32_t tfrecord_checksum(const uint8_t *bytes, size_t length);
bool tfrecord_is_header(const uint8_t *header);
/* Returns 1 with the framed length of the record at `offset`, or 0 at the end of the file. */
int tfrecord_at(struct window *window, uint64_t offset, uint32_t *length, struct error *err);
