/* TIFF through libtiff: the first page, with whole numbers of up to 16 bits. Alpha is dropped. */
#include <pthread.h>
#include <stdio.h>
#include <tiffio.h>

#include "base/bytes.h"
#include "io/codec/codec.h"
#include "io/codec/exif.h"

/* A strip or tile may be larger than its image, but one that is far larger only wastes memory. */
#define SPARE_BLOCK_BYTES (64 * MIB)
enum { MOST_SAMPLES = 8, MESSAGE_BYTES = 1024 /* libtiff's own size */ };

struct tiff {
    TIFFRGBAImage image; /* first, since libtiff hands it to put_samples */
    const struct codec_state *file;
    uint64_t place;
    TIFF *handle;
    bool begun, indices, lossy, premultiplied;
};

/* Before libtiff 4.5 there is only one handler for all files. */
static _Thread_local struct {
    bool lacked_memory;
    char message[MESSAGE_BYTES];
} latest;

static void tiff_close(struct tiff *tiff)
{
    if (tiff->begun)
        TIFFRGBAImageEnd(&tiff->image);
    if (tiff->handle)
        TIFFClose(tiff->handle);
}

#define AUTO_TIFF __attribute__((cleanup(tiff_close)))

__attribute__((format(printf, 2, 0))) static void note_error(const char *module, const char *format,
                                                             va_list arguments)
{
    (void)module;
    latest.lacked_memory |= errno == ENOMEM;
    vsnprintf(latest.message, sizeof latest.message, format, arguments);
}

static void set_handlers(void)
{
    TIFFSetErrorHandler(note_error);
    TIFFSetWarningHandler(NULL);
}

static tmsize_t read_bytes(thandle_t handle, void *out, tmsize_t wanted)
{
    struct tiff *tiff = handle;
    size_t place = MIN(tiff->place, tiff->file->length);
    size_t length = MIN((size_t)wanted, tiff->file->length - place);
    if (length)
        memcpy(out, tiff->file->bytes + place, length);
    tiff->place += length;
    return (tmsize_t)length;
}

static tmsize_t write_nothing(thandle_t handle, void *bytes, tmsize_t length)
{
    (void)handle, (void)bytes, (void)length;
    return -1;
}

static toff_t length_of(thandle_t handle)
{
    return ((struct tiff *)handle)->file->length;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence)
{
    struct tiff *tiff = handle;
    return tiff->place = offset + (whence == SEEK_CUR   ? tiff->place
                                   : whence == SEEK_END ? length_of(handle)
                                                        : 0);
}

static int close_nothing(thandle_t handle)
{
    (void)handle;
    return 0;
}

/* With a mapping, libtiff checks each strip against the file's end before it allocates. */
static int map(thandle_t handle, void **bytes, toff_t *length)
{
    *bytes = (void *)((struct tiff *)handle)->file->bytes;
    *length = length_of(handle);
    return 1;
}

static void unmap(thandle_t handle, void *bytes, toff_t length)
{
    (void)handle, (void)bytes, (void)length;
}

static int explain(const struct tiff *tiff)
{
    if (latest.lacked_memory)
        return fail_memory(tiff->file->err);
    return fail(tiff->file->err, EBADMSG, "cannot decode the TIFF: %.300s",
                *latest.message ? latest.message : "it is damaged");
}

static int check_samples(struct tiff *tiff)
{
    uint16_t format, bits, samples, compression, extra_count, *extra;
    TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_SAMPLEFORMAT, &format);
    TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_BITSPERSAMPLE, &bits);
    TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_COMPRESSION, &compression);
    TIFFGetFieldDefaulted(tiff->handle, TIFFTAG_EXTRASAMPLES, &extra_count, &extra);
    if ((format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID) || bits > 16)
        return fail(
            tiff->file->err, EBADMSG,
            "a TIFF of %u-bit %s, and echod decodes only unsigned whole numbers of up to 16 "
            "bits; store it as npy",
            bits, format == SAMPLEFORMAT_IEEEFP ? "floats" : "integers");
    uint16_t colours = PHOTOMETRIC_MINISBLACK;
    TIFFGetField(tiff->handle, TIFFTAG_PHOTOMETRIC, &colours);
    /* libtiff would give the first band as grey. */
    if (samples > (colours <= PHOTOMETRIC_MINISBLACK ? 2 : MOST_SAMPLES))
        return fail(tiff->file->err, EBADMSG,
                    "a TIFF of %u bands that are not colours; store it as npy", samples);
    tiff->lossy = compression == COMPRESSION_JPEG || compression == COMPRESSION_OJPEG;
    tiff->premultiplied = extra_count && *extra == EXTRASAMPLE_ASSOCALPHA;
    /* libtiff multiplies colours by their alpha, unless it is told that they already are. */
    if (extra_count == 1 && *extra == EXTRASAMPLE_UNASSALPHA)
        TIFFSetField(tiff->handle, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){ EXTRASAMPLE_ASSOCALPHA });
    return 0;
}

static int tiff_start(const struct codec_state *file, struct tiff *tiff)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handlers);
    tiff->file = file;
    latest.lacked_memory = false;
    latest.message[0] = '\0';
    errno = 0;
    tiff->handle = TIFFClientOpen("the file", "r", tiff, read_bytes, write_nothing, seek,
                                  close_nothing, length_of, map, unmap);
    if (!tiff->handle)
        return explain(tiff);
    TRY(check_samples(tiff));
    tiff->begun = TIFFRGBAImageBegin(&tiff->image, tiff->handle, 1, latest.message);
    if (!tiff->begun)
        return explain(tiff);
    tiff->image.req_orientation = tiff->image.orientation; /* image.c turns it */
    uint64_t block =
        TIFFIsTiled(tiff->handle) ? TIFFTileSize64(tiff->handle) : TIFFStripSize64(tiff->handle);
    if ((double)block >
        2.0 * MOST_SAMPLES * tiff->image.width * tiff->image.height + SPARE_BLOCK_BYTES)
        return fail(file->err, EBADMSG, "the TIFF's tiles are far larger than its image");
    return 0;
}

static bool has_indices(const TIFFRGBAImage *image)
{
    return image->isContig && (image->photometric <= PHOTOMETRIC_MINISBLACK ||
                               image->photometric == PHOTOMETRIC_PALETTE);
}

static int open_tiff(struct codec_state *file, struct image_info *info)
{
    AUTO_TIFF struct tiff tiff = { 0 };
    TRY(tiff_start(file, &tiff));
    info->width = codec_side(tiff.image.width);
    info->height = codec_side(tiff.image.height);
    info->lossy = tiff.lossy;
    info->index_bytes =
        has_indices(&tiff.image) ? (uint8_t)divide_up(tiff.image.bitspersample, 8) : 0;
    return 0;
}

static uint32_t sample_at(const uint8_t *row, size_t place, unsigned bits)
{
    return bits == 16 ? load_u16(row + 2 * place) : codec_packed_number(row, place, bits);
}

/* libtiff's own conversions hide indices, and round deep colours and CMYK unlike Pillow's. */
static uint32_t pixel_at(const struct tiff *tiff, const uint8_t *row, size_t x)
{
    const TIFFRGBAImage *image = &tiff->image;
    size_t first = x * image->samplesperpixel;
    unsigned bits = image->bitspersample;
    if (tiff->indices)
        return sample_at(row, first, bits) ^
               (image->photometric == PHOTOMETRIC_MINISWHITE ? (1U << bits) - 1 : 0);
    uint32_t pixel = 0, fourth = image->samplesperpixel > 3
                                     ? sample_at(row, first + 3, bits) >> (bits - 8)
                                     : 0;
    for (unsigned channel = 0; channel < 3; channel++) {
        uint32_t level = sample_at(row, first + channel, bits) >> (bits - 8);
        if (image->photometric == PHOTOMETRIC_SEPARATED)
            level = 255 - fourth - (level * (255 - fourth) + 127) / 255;
        pixel |= level << 8 * channel;
    }
    return pixel | fourth << 24;
}

static void put_samples(TIFFRGBAImage *image, uint32_t *out, uint32_t x, uint32_t y, uint32_t width,
                        uint32_t height, int32_t in_skew, int32_t out_skew, unsigned char *in)
{
    (void)x, (void)y;
    size_t stride = divide_up(
        (size_t)((int64_t)width + in_skew) * image->samplesperpixel * image->bitspersample, 8);
    for (size_t row = 0; row < height; row++)
        for (size_t i = 0; i < width; i++)
            out[(ptrdiff_t)row * ((ptrdiff_t)width + out_skew) + (ptrdiff_t)i] =
                pixel_at((struct tiff *)image, in + row * stride, i);
}

/* Gives a word for each pixel: its index, or its red, green, blue and alpha from the low byte up.
 */
static int read_words(struct codec_state *file, struct tiff *tiff, uint32_t **words, size_t *count)
{
    TIFFRGBAImage *image = &tiff->image;
    TRY(tiff_start(file, tiff));
    *count = (size_t)image->width * image->height;
    *words = scratch_get(&file->work[0], *count * sizeof **words);
    if (!*words)
        return fail_memory(file->err);
    memset(*words, 0, *count * sizeof **words);
    bool colours =
        (image->photometric == PHOTOMETRIC_RGB || image->photometric == PHOTOMETRIC_SEPARATED) &&
        image->bitspersample >= 8 && image->samplesperpixel >= 3;
    if (image->isContig && (tiff->indices || colours))
        image->put.contig = put_samples;
    return TIFFRGBAImageGet(image, *words, image->width, image->height) ? 0 : explain(tiff);
}

static int decode_indices(struct codec_state *file, uint16_t *out)
{
    AUTO_TIFF struct tiff tiff = { .indices = true };
    uint32_t *words;
    size_t count;
    TRY(read_words(file, &tiff, &words, &count));
    for (size_t i = 0; i < count; i++)
        out[i] = (uint16_t)words[i];
    return 0;
}

static int decode(struct codec_state *file, const struct pixels *out)
{
    AUTO_TIFF struct tiff tiff = { 0 };
    uint32_t *words;
    size_t count;
    TRY(read_words(file, &tiff, &words, &count));
    bool divides = tiff.premultiplied && tiff.image.photometric == PHOTOMETRIC_RGB;
    for (size_t i = 0; i < count; i++) {
        for (size_t channel = 0; channel < 3; channel++) {
            uint32_t level = words[i] >> 8 * channel & 0xff, alpha = words[i] >> 24;
            out->data[3 * i + channel] = (uint8_t)(!divides ? level
                                                   : alpha  ? MIN(level * 255 / alpha, 255U)
                                                            : 0);
        }
    }
    return 0;
}

const struct codec tiff_codec = {
    .name = "TIFF",
    .signatures = { { "II*", 0 }, { "II+", 0 }, { "MM", 0 } },
    .open = open_tiff,
    .decode = decode,
    .decode_indices = decode_indices,
    .orientation = exif_orientation_of_tiff,
    .always_upright = true,
};
