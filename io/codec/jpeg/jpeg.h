/* JPEG through libjpeg-turbo, with the contract of image.h. */
#pragma once
#include "io/codec/image.h"

struct jpeg_decoder;

struct jpeg_decoder *jpeg_decoder_new(enum isa isa);
void jpeg_decoder_trim(struct jpeg_decoder *decoder, size_t keep_bytes);
void jpeg_decoder_free(struct jpeg_decoder *decoder);
int jpeg_decoder_open(struct jpeg_decoder *decoder, const uint8_t *bytes, size_t length,
                      struct image_info *info, struct error *err);
int jpeg_decoder_decode(struct jpeg_decoder *decoder, const struct pixels *out,
                        struct landmarks_use *marks, struct error *err);
