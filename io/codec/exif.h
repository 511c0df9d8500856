/* Finds an image's EXIF orientation: 1 to 8, and 1 where there is none or it is damaged. */
#pragma once
#include <stddef.h>
#include <stdint.h>

unsigned exif_orientation_of_tiff(const uint8_t *tiff, size_t length);
unsigned exif_orientation_of_jpeg(const uint8_t *bytes, size_t length);
unsigned exif_orientation_of_png(const uint8_t *bytes, size_t length);
unsigned exif_orientation_of_webp(const uint8_t *bytes, size_t length);
