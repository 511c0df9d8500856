/* Writes JPEG files, for shards of smaller images and for previews. */
#pragma once
#include "base/error.h"
#include "base/pixels.h"

/* `orientation` is EXIF's. The caller frees `*bytes`, also on failure. */
int jpeg_write(const struct pixels *image, int quality, unsigned orientation, uint8_t **bytes,
               size_t *length, struct error *err);
