#include "io/codec/image.h"

#include <string.h>

#include "io/codec/jpeg.h"

/* Chroma upsampling looks this far sideways, and narrower crops make libjpeg change method. */
enum { SIDE_MARGIN = 2, MIN_WIDTH = 8 };

struct image_decoder {
    struct jpeg_decoder *jpeg;
};

struct image_decoder *image_decoder_new(void)
{
    struct image_decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->jpeg = jpeg_decoder_new();
    if (!decoder->jpeg) {
        free(decoder);
        return NULL;
    }
    return decoder;
}

void image_decoder_free(struct image_decoder *decoder)
{
    if (!decoder)
        return;
    jpeg_decoder_free(decoder->jpeg);
    free(decoder);
}

const char *image_kind(const uint8_t *bytes, size_t length)
{
    static const struct {
        const char *kind, *magic;
        size_t offset;
    } signatures[] = {
        { "JPEG", "\xff\xd8\xff", 0 },
        { "PNG", "\x89PNG", 0 },
        { "WebP", "WEBPVP8", 8 },
        { "GIF", "GIF8", 0 },
        { "TIFF", "II*", 0 },
        { "TIFF", "MM", 0 },
        { "BMP", "BM", 0 },
        { "AVIF", "ftypavif", 4 },
        { "HEIC", "ftypheic", 4 },
        { "PPM", "P6\n", 0 },
        { "PGM", "P5\n", 0 },
    };
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        size_t offset = signatures[i].offset, magic_length = strlen(signatures[i].magic);
        if (length >= offset + magic_length &&
            !memcmp(bytes + offset, signatures[i].magic, magic_length))
            return signatures[i].kind;
    }
    return NULL;
}

int image_open(struct image_decoder *decoder, const uint8_t *bytes, size_t length,
               struct image_info *info, struct error *err)
{
    const char *kind = image_kind(bytes, length);
    if (!length)
        return fail(err, EBADMSG, "the image is empty");
    if (!kind)
        return fail(err, EBADMSG, "not an image of any known format");
    if (strcmp(kind, "JPEG") != 0)
        return fail(err, EBADMSG, "a %s image, and echod decodes only JPEG", kind);
    TRY(jpeg_decoder_open(decoder->jpeg, bytes, length, info, err));
    if ((int64_t)info->width * info->height > MAX_IMAGE_PIXELS)
        return fail(err, EBADMSG, "%dx%d is more than the limit of %d pixels", info->width,
                    info->height, MAX_IMAGE_PIXELS);
    return 0;
}

struct region image_decodable(const struct image_info *info, struct region wanted)
{
    int32_t left = 0, right = info->width;
    if (info->column_step) {
        right = MIN(MAX(wanted.x + wanted.width + SIDE_MARGIN, MIN_WIDTH), info->width);
        left = MAX(MIN(wanted.x - SIDE_MARGIN, right - MIN_WIDTH), 0);
        left -= left % info->column_step;
    }
    return (struct region){ left, wanted.y, right - left, wanted.height };
}

int image_decode(struct image_decoder *decoder, const struct pixels *out, struct error *err)
{
    return jpeg_decoder_decode(decoder->jpeg, out, err);
}

double image_decode_cost(const struct image_info *info, struct region region)
{
    /* Entropy decoding, three fifths of a full decode, covers all rows down to the region's last.
     */
    return 0.6 * info->width * (region.y + region.height) + 0.4 * region.width * region.height;
}
