#include "io/codec/image.h"

#include <string.h>

#include "base/array.h"
#include "io/codec/exif.h"
#include "io/codec/jpeg/jpeg.h"
#include "io/codec/png.h"
#include "io/codec/quarantine.h"
#include "io/codec/webp.h"

/* Chroma upsampling looks this far sideways, and narrower crops make libjpeg change method. */
enum { SIDE_MARGIN = 2, MIN_WIDTH = 8 };

struct image_decoder {
    struct jpeg_decoder *jpeg;
    enum { CODEC_JPEG, CODEC_PNG, CODEC_WEBP } codec;
    const uint8_t *bytes;
    size_t length;
    struct region stored; /* the whole image, before it is turned */
    unsigned orientation;
    struct scratch whole;
};

struct image_decoder *image_decoder_new(enum isa isa)
{
    struct image_decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    decoder->jpeg = jpeg_decoder_new(isa);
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
    scratch_trim(&decoder->whole, 0);
    free(decoder);
}

void image_decoder_trim(struct image_decoder *decoder, size_t keep_bytes)
{
    scratch_trim(&decoder->whole, keep_bytes);
    jpeg_decoder_trim(decoder->jpeg, keep_bytes);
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
        { "JPEG 2000", "jP  \r\n", 4 },
        { "JPEG XL", "JXL \r\n", 4 },
        { "JPEG XL", "\xff\x0a", 0 },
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

static int open_by_kind(struct image_decoder *decoder, struct image_info *info, struct error *err)
{
    const uint8_t *bytes = decoder->bytes;
    size_t length = decoder->length;
    const char *kind = image_kind(bytes, length);
    if (!length)
        return fail(err, EBADMSG, "the image is empty");
    if (!kind)
        return fail(err, EBADMSG, "not an image of any known format");
    if (!strcmp(kind, "JPEG")) {
        decoder->codec = CODEC_JPEG;
        return jpeg_decoder_open(decoder->jpeg, bytes, length, info, err);
    }
    *info = (struct image_info){ .column_step = 1, .whole = true };
    decoder->codec = strcmp(kind, "PNG") ? CODEC_WEBP : CODEC_PNG;
    if (decoder->codec == CODEC_PNG)
        return png_file_open(bytes, length, info, err);
    if (!strcmp(kind, "WebP"))
        return webp_file_open(bytes, length, info, err);
    return fail(err, EBADMSG, "a %s image, and echod decodes only JPEG, PNG and WebP", kind);
}

unsigned image_orientation(const struct image_decoder *decoder)
{
    if (decoder->codec == CODEC_JPEG)
        return exif_orientation_of_jpeg(decoder->bytes, decoder->length);
    return (decoder->codec == CODEC_PNG ? exif_orientation_of_png : exif_orientation_of_webp)(
        decoder->bytes, decoder->length);
}

static int read_headers(struct image_decoder *decoder, bool upright, struct image_info *info,
                        struct error *err)
{
    TRY(open_by_kind(decoder, info, err));
    int32_t width = info->width, height = info->height;
    if (width < 1 || height < 1)
        return fail(err, EBADMSG, "the image has no pixels");
    if ((int64_t)width * height > MAX_IMAGE_PIXELS)
        return fail(err, EBADMSG, "%dx%d is more than the limit of %d pixels", width, height,
                    MAX_IMAGE_PIXELS);
    decoder->stored = (struct region){ 0, 0, width, height };
    decoder->orientation = upright ? image_orientation(decoder) : 1;
    if (decoder->orientation > 1)
        *info = decoder->orientation > 4 ? (struct image_info){ height, width, 1, true }
                                         : (struct image_info){ width, height, 1, true };
    return 0;
}

int image_open(struct image_decoder *decoder, const uint8_t *bytes, size_t length, bool upright,
               struct image_info *info, struct error *err)
{
    decoder->bytes = bytes;
    decoder->length = length;
    TRY(quarantine_check(bytes, length, err));
    quarantine_enter(bytes, length);
    int result = read_headers(decoder, upright, info, err);
    quarantine_leave();
    return result;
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

/* Copies a region of the upright image out of the stored one, which is RGB. */
static void copy_turned(const struct pixels *stored, unsigned orientation, const struct pixels *out)
{
    bool mirrored = 1U << orientation & (1U << 2 | 1U << 3 | 1U << 7 | 1U << 8);
    bool inverted = 1U << orientation & (1U << 3 | 1U << 4 | 1U << 6 | 1U << 7);
    ptrdiff_t across = mirrored ? -3 : 3, down = (inverted ? -1 : 1) * (ptrdiff_t)stored->stride;
    const uint8_t *origin = stored->data - MIN(across, 0) * (stored->region.width - 1) -
                            MIN(down, 0) * (stored->region.height - 1);
    ptrdiff_t x_step = orientation > 4 ? down : across, y_step = orientation > 4 ? across : down;
    for (ptrdiff_t y = 0; y < out->region.height; y++) {
        const uint8_t *from = origin + (out->region.y + y) * y_step + out->region.x * x_step;
        uint8_t *to = out->data + (size_t)y * out->stride;
        if (x_step == 3 && out->channels == 3) {
            memcpy(to, from, (size_t)out->region.width * 3);
            continue;
        }
        for (ptrdiff_t x = 0; x < out->region.width; x++) {
            if (out->channels == 3)
                memcpy(to + 3 * x, from + x * x_step, 3);
            else
                to[x] = pixel_luma(from + x * x_step);
        }
    }
}

static int decode_by_kind(struct image_decoder *decoder, const struct pixels *out,
                          struct landmarks_use *marks, struct error *err)
{
    if (decoder->codec == CODEC_JPEG && decoder->orientation == 1)
        return jpeg_decoder_decode(decoder->jpeg, out, marks, err);
    struct pixels whole = pixels_packed(
        scratch_get(&decoder->whole, region_bytes(decoder->stored, 3)), decoder->stored, 3);
    if (!whole.data)
        return fail_memory(err);
    if (decoder->codec == CODEC_JPEG)
        TRY(jpeg_decoder_decode(decoder->jpeg, &whole, NULL, err));
    else
        TRY((decoder->codec == CODEC_PNG ? png_file_decode : webp_file_decode)(
            decoder->bytes, decoder->length, &whole, err));
    copy_turned(&whole, decoder->orientation, out);
    return 0;
}

int image_decode(struct image_decoder *decoder, const struct pixels *out,
                 struct landmarks_use *marks, struct error *err)
{
    quarantine_enter(decoder->bytes, decoder->length);
    int result = decode_by_kind(decoder, out, marks, err);
    quarantine_leave();
    return result;
}

double image_decode_cost(const struct image_info *info, struct region region)
{
    if (info->whole)
        return (double)info->width * info->height;
    /* Entropy decoding, three fifths of a full decode, covers all rows above the region too. */
    return 0.6 * info->width * (region.y + region.height) + 0.4 * region.width * region.height;
}
