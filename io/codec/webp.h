/* WebP through libwebp. Alpha is dropped, and an animation gives its first frame. */
#pragma once
#include "io/codec/image.h"

int webp_file_open(const uint8_t *bytes, size_t length, struct image_info *info, struct error *err);
/* Decodes the whole image as RGB. */
int webp_file_decode(const uint8_t *bytes, size_t length, const struct pixels *out,
                     struct error *err);
