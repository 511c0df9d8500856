/* PNG through libpng, as Pillow's convert("RGB") gives it, but that 16-bit grey is scaled. */
#pragma once
#include "io/codec/image.h"

int png_file_open(const uint8_t *bytes, size_t length, struct image_info *info, struct error *err);
/* Decodes the whole image as RGB. */
int png_file_decode(const uint8_t *bytes, size_t length, const struct pixels *out,
                    struct error *err);
