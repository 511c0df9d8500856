/* Windows and OS/2 bitmaps: with a palette, run-length coded or not, or with 16, 24 or 32 bits. */
#include "base/bytes.h"
#include "io/codec/codec.h"

enum { FILE_HEADER = 14, OS2_HEADER = 12, WINDOWS_HEADER = 40 };
enum compression { PLAIN, RUNS_8, RUNS_4, BIT_FIELDS };
enum escape { END_OF_ROW, END_OF_IMAGE, SKIP };

struct bmp {
    size_t width, height, stride;
    bool top_down;
    uint32_t bits, compression, masks[3];
    size_t colours, colour_bytes;
    const uint8_t *palette, *pixels, *end;
};

static int refuse(const struct codec_state *file, const char *cause)
{
    return fail(file->err, EBADMSG, "cannot decode the BMP: %s", cause);
}

static bool has_runs(const struct bmp *bmp)
{
    return bmp->compression == RUNS_8 || bmp->compression == RUNS_4;
}

static bool is_known_layout(const struct bmp *bmp)
{
    uint32_t bits = bmp->bits;
    if (has_runs(bmp))
        return bits == (bmp->compression == RUNS_8 ? 8 : 4);
    return (bmp->compression == PLAIN && (bits == 1 || bits == 2 || bits == 4 || bits == 8)) ||
           ((bmp->compression == PLAIN || bmp->compression == BIT_FIELDS) &&
            (bits == 16 || bits == 24 || bits == 32));
}

static int read_header(const struct codec_state *file, struct bmp *bmp)
{
    if (file->length < FILE_HEADER + OS2_HEADER)
        return refuse(file, "it is cut short");
    const uint8_t *header = file->bytes + FILE_HEADER;
    size_t header_bytes = load_u32(header), offset = load_u32(file->bytes + 10);
    if (header_bytes != OS2_HEADER && (header_bytes < WINDOWS_HEADER || header_bytes > 124))
        return refuse(file, "its header is of no known kind");
    if (header_bytes > file->length - FILE_HEADER)
        return refuse(file, "it is cut short");
    if (header_bytes == OS2_HEADER) {
        *bmp = (struct bmp){ .width = load_u16(header + 4),
                             .height = load_u16(header + 6),
                             .bits = load_u16(header + 10),
                             .colour_bytes = 3 };
    } else {
        int64_t height = (int32_t)load_u32(header + 8);
        *bmp = (struct bmp){ .width = load_u32(header + 4),
                             .height = (size_t)llabs(height),
                             .top_down = height < 0,
                             .bits = load_u16(header + 14),
                             .compression = load_u32(header + 16),
                             .colours = load_u32(header + 32),
                             .colour_bytes = 4 };
    }
    if (!is_known_layout(bmp))
        return fail(file->err, EBADMSG, "cannot decode a BMP of %u bits with compression %u",
                    bmp->bits, bmp->compression);
    bmp->colours = bmp->bits > 8 ? 0 : bmp->colours ? bmp->colours : (size_t)1 << bmp->bits;
    bmp->stride = round_up(bmp->width * bmp->bits, 32) / 8;

    /* Bit fields follow the shortest Windows header, and lie in the longer ones. */
    size_t tables_end = FILE_HEADER + header_bytes + bmp->colours * bmp->colour_bytes;
    if (bmp->compression == BIT_FIELDS)
        tables_end = MAX(tables_end, FILE_HEADER + WINDOWS_HEADER + sizeof bmp->masks);
    /* Some writers leave the offset out, or don't count the palette in it. */
    if (offset <= FILE_HEADER + header_bytes)
        offset = tables_end;
    if (MAX(offset, tables_end) > file->length)
        return refuse(file, "it is cut short");
    bmp->palette = header + header_bytes;
    bmp->pixels = file->bytes + offset;
    bmp->end = file->bytes + file->length;
    for (size_t i = 0; i < 3; i++)
        bmp->masks[i] = bmp->compression == BIT_FIELDS ? load_u32(header + WINDOWS_HEADER + 4 * i)
                        : bmp->bits == 16              ? 0x7c00U >> 5 * i
                                                       : 0xff0000U >> 8 * i;
    if (!bmp->masks[0] || !bmp->masks[1] || !bmp->masks[2])
        return refuse(file, "one of its colours has no bits");
    /* The last row may lack its padding. */
    size_t room = file->length - offset + bmp->stride - divide_up(bmp->width * bmp->bits, 8);
    if (!has_runs(bmp) && bmp->stride && room / bmp->stride < bmp->height)
        return refuse(file, "it is cut short");
    return 0;
}

static int open_bmp(struct codec_state *file, struct image_info *info)
{
    struct bmp bmp;
    TRY(read_header(file, &bmp));
    info->width = codec_side(bmp.width);
    info->height = codec_side(bmp.height);
    info->index_bytes = bmp.bits <= 8;
    return 0;
}

/* Turns a row of the file into a row of the image, and back. */
static size_t row_at(const struct bmp *bmp, size_t y)
{
    return bmp->top_down ? y : bmp->height - 1 - y;
}

/* Pixels that the runs skip have index 0. */
static int decode_runs(const struct codec_state *file, const struct bmp *bmp, uint16_t *out)
{
    memset(out, 0, bmp->width * bmp->height * sizeof *out);
    const uint8_t *at = bmp->pixels;
    for (size_t x = 0, y = 0; y < bmp->height && (y + 1 < bmp->height || x < bmp->width);) {
        if (bmp->end - at < 2)
            return refuse(file, "it is cut short");
        bool repeats = at[0];
        size_t count = repeats ? at[0] : at[1];
        const uint8_t *numbers = repeats ? at + 1 : at + 2;
        size_t bytes = 2;
        if (!repeats)
            bytes += count > SKIP ? round_up(count * bmp->bits, 16) / 8 : count == SKIP ? 2 : 0;
        if ((size_t)(bmp->end - at) < bytes)
            return refuse(file, "it is cut short");
        at += bytes;
        if (repeats || count > SKIP) {
            for (size_t i = 0; i < count && x < bmp->width; i++)
                out[row_at(bmp, y) * bmp->width + x++] = (uint16_t)codec_packed_number(
                    numbers, repeats ? i % (8 / bmp->bits) : i, bmp->bits);
        } else if (count == END_OF_IMAGE) {
            break;
        } else {
            x = count == SKIP ? x + numbers[0] : 0;
            y += count == SKIP ? numbers[1] : 1;
        }
    }
    return 0;
}

static int decode_indices(struct codec_state *file, uint16_t *out)
{
    struct bmp bmp;
    TRY(read_header(file, &bmp));
    if (has_runs(&bmp))
        return decode_runs(file, &bmp, out);
    for (size_t y = 0; y < bmp.height; y++)
        for (size_t x = 0; x < bmp.width; x++)
            *out++ = (uint16_t)codec_packed_number(bmp.pixels + row_at(&bmp, y) * bmp.stride, x,
                                                   bmp.bits);
    return 0;
}

static void decode_colours(const struct bmp *bmp, uint8_t *out)
{
    size_t bytes = bmp->bits / 8;
    for (size_t y = 0; y < bmp->height; y++) {
        const uint8_t *at = bmp->pixels + row_at(bmp, y) * bmp->stride;
        for (size_t x = 0; x < bmp->width; x++, at += bytes) {
            uint32_t pixel =
                bytes == 4 ? load_u32(at) : load_u16(at) | (bytes == 3 ? (uint32_t)at[2] << 16 : 0);
            for (size_t i = 0; i < 3; i++) {
                int shift = __builtin_ctz(bmp->masks[i]);
                uint64_t most = bmp->masks[i] >> shift, level = pixel >> shift & most;
                *out++ = (uint8_t)(most == 255 ? level : level * 255 / most);
            }
        }
    }
}

static int decode(struct codec_state *file, const struct pixels *out)
{
    struct bmp bmp;
    TRY(read_header(file, &bmp));
    if (bmp.bits > 8) {
        decode_colours(&bmp, out->data);
        return 0;
    }
    uint8_t palette[256][3] = { 0 };
    for (size_t i = 0; i < MIN(bmp.colours, COUNT_OF(palette)); i++)
        for (size_t channel = 0; channel < 3; channel++)
            palette[i][channel] = bmp.palette[i * bmp.colour_bytes + 2 - channel];
    return codec_decode_by_palette(&bmp_codec, file, palette, out);
}

const struct codec bmp_codec = {
    .name = "BMP",
    .signatures = { { "BM", 0 } },
    .open = open_bmp,
    .decode = decode,
    .decode_indices = decode_indices,
};
