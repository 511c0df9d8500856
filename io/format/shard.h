/* Opens a shard of any format, and tells formats apart by how a shard begins. */
#pragma once
#include "config/stream_config.h"
#include "io/storage/window.h"

/* FORMAT_WEBDATASET or FORMAT_TFRECORD by a first header's checksum, else FORMAT_AUTO. */
enum source_format shard_format(const uint8_t *start, size_t length);
/* Opens a window, which unpacks a compressed shard. Call window_close, whatever the result. */
int shard_open(struct window *window, const struct input_context *context, uint32_t file,
               struct error *err);
/* Checks that an open shard begins as the source's format does. */
int shard_check_start(struct window *window, enum source_format format, struct error *err);
