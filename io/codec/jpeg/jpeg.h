/* JPEG through libjpeg-turbo. This is the state that jpeg_codec keeps for one thread. */
#pragma once
#include "io/codec/codec.h"

struct jpeg_decoder;

struct jpeg_decoder *jpeg_decoder_new(enum isa isa);
void jpeg_decoder_trim(struct jpeg_decoder *decoder, size_t keep_bytes);
void jpeg_decoder_free(struct jpeg_decoder *decoder);
