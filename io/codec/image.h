/* Decodes images, which it recognises by content. -EBADMSG means that the bytes are bad, a verdict
 * that never depends on the region asked for. A decoder belongs to one thread. */
#pragma once
#include "io/codec/codec.h"
#include "io/codec/jpeg/landmarks.h"

enum { MOST_HALVINGS = 3 };

struct image_decoder;

/* Returns null when memory runs out. */
struct image_decoder *image_decoder_new(enum isa isa);
void image_decoder_free(struct image_decoder *decoder);

/* Frees working memory beyond `keep_bytes`. */
void image_decoder_trim(struct image_decoder *decoder, size_t keep_bytes);

/* Names the kind of image that the bytes begin like, or returns null. */
const char *image_kind(const uint8_t *bytes, size_t length);
/* Reads the headers. The bytes must stay until image_decode or the next image_open. With `upright`,
 * sizes and regions are those of the image as its EXIF orientation turns it. */
int image_open(struct image_decoder *decoder, const uint8_t *bytes, size_t length, bool upright,
               struct image_info *info, struct error *err);
/* The open image's EXIF orientation, 1 to 8. A TIFF is always turned, so it has 1. */
unsigned image_orientation(const struct image_decoder *decoder);
/* What an image that drafts is like after 0 to MOST_HALVINGS halvings of its size, rounded up. */
struct image_info image_drafted(const struct image_info *info, unsigned halvings);
/* Makes the next decode of the open image one of that draft. */
void image_draft(struct image_decoder *decoder, unsigned halvings);
/* Widens a region to one that can be decoded with `wanted` exactly as in a full decode. */
struct region image_decodable(const struct image_info *info, struct region wanted);
/* Decodes a region from image_decodable as RGB or grey, once for each image_open.
 * `marks` may be null. */
int image_decode(struct image_decoder *decoder, const struct pixels *out,
                 struct landmarks_use *marks, struct error *err);
/* Decodes such a region as a mask: the stored numbers, in `out->channels` bytes each. Colours pass
 * only if they are grey. */
int image_decode_mask(struct image_decoder *decoder, const struct pixels *out, struct error *err);
/* The rough cost of decoding a region, for comparison with other regions of that image. */
double image_decode_cost(const struct image_info *info, struct region region);
