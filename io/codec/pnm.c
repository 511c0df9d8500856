/* Netpbm's PBM, PGM and PPM, as text or as bytes. Levels are scaled to 8 bits. */
#include <ctype.h>
#include <math.h>

#include "base/bytes.h"
#include "io/codec/codec.h"

struct pnm {
    const uint8_t *at, *end;
    bool text, bilevel;
    uint32_t width, height, channels, most;
};

static int refuse(const struct codec_state *file, const struct pnm *pnm)
{
    return fail(file->err, EBADMSG, "cannot decode the PNM: it is %s",
                pnm->at < pnm->end ? "damaged" : "cut short");
}

/* Skips spaces and comments. A bilevel pixel is one digit, and needs no space after it. */
static bool read_number(struct pnm *pnm, int most_digits, uint32_t *number)
{
    for (bool comment = false; pnm->at < pnm->end; pnm->at++) {
        comment = *pnm->at == '#' || (comment && *pnm->at != '\n' && *pnm->at != '\r');
        if (!comment && !isspace(*pnm->at))
            break;
    }
    int digits = 0;
    for (*number = 0; digits < most_digits && pnm->at < pnm->end && isdigit(*pnm->at); digits++)
        *number = *number * 10 + (uint32_t)(*pnm->at++ - '0');
    return digits && (most_digits == 1 || pnm->at == pnm->end || !isdigit(*pnm->at));
}

enum { MOST_DIGITS = 9 };

static int read_header(const struct codec_state *file, struct pnm *pnm)
{
    int kind = file->bytes[1] - '1';
    *pnm = (struct pnm){ .at = file->bytes + 2,
                         .end = file->bytes + file->length,
                         .text = kind < 3,
                         .bilevel = kind % 3 == 0,
                         .channels = kind % 3 == 2 ? 3 : 1,
                         .most = 1 };
    if (!read_number(pnm, MOST_DIGITS, &pnm->width) ||
        !read_number(pnm, MOST_DIGITS, &pnm->height) ||
        (!pnm->bilevel && !read_number(pnm, MOST_DIGITS, &pnm->most)) || !pnm->most ||
        pnm->most > UINT16_MAX || pnm->at == pnm->end || !isspace(*pnm->at))
        return refuse(file, pnm);
    pnm->at++;
    size_t row_bytes = pnm->bilevel
                           ? divide_up(pnm->width, 8)
                           : (size_t)pnm->width * pnm->channels * (pnm->most > 255 ? 2 : 1);
    if (!pnm->text && row_bytes * pnm->height > (size_t)(pnm->end - pnm->at))
        return fail(file->err, EBADMSG, "cannot decode the PNM: it is cut short");
    return 0;
}

static int open_pnm(struct codec_state *file, struct image_info *info)
{
    struct pnm pnm;
    TRY(read_header(file, &pnm));
    info->width = codec_side(pnm.width);
    info->height = codec_side(pnm.height);
    info->index_bytes = pnm.channels == 3 ? 0 : pnm.most > 255 ? 2 : 1;
    return 0;
}

/* The file has 1 for black. Like Pillow, this gives 1 for white. */
static bool read_row(struct pnm *pnm, uint16_t *out)
{
    size_t count = (size_t)pnm->width * pnm->channels, bits = pnm->most > 255 ? 16 : 8;
    for (size_t i = 0; i < count; i++) {
        uint32_t number;
        if (!pnm->text)
            number = pnm->bilevel ? codec_packed_number(pnm->at, i, 1)
                     : bits == 8  ? pnm->at[i]
                                  : load_big_u16(pnm->at + 2 * i);
        else if (!read_number(pnm, pnm->bilevel ? 1 : MOST_DIGITS, &number))
            return false;
        if (number > pnm->most)
            return false;
        out[i] = (uint16_t)(number ^ pnm->bilevel);
    }
    pnm->at += pnm->text ? 0 : divide_up(count * (pnm->bilevel ? 1 : bits), 8);
    return true;
}

static int decode_indices(struct codec_state *file, uint16_t *out)
{
    struct pnm pnm;
    TRY(read_header(file, &pnm));
    for (size_t y = 0; y < pnm.height; y++)
        if (!read_row(&pnm, out + y * pnm.width))
            return refuse(file, &pnm);
    return 0;
}

static int decode(struct codec_state *file, const struct pixels *out)
{
    struct pnm pnm;
    TRY(read_header(file, &pnm));
    size_t count = (size_t)pnm.width * pnm.channels;
    uint16_t *numbers = scratch_get(&file->work[0], count * 3);
    if (!numbers)
        return fail_memory(file->err);
    uint8_t *levels = (uint8_t *)(numbers + count);
    for (size_t y = 0; y < pnm.height; y++) {
        if (!read_row(&pnm, numbers))
            return refuse(file, &pnm);
        for (size_t i = 0; i < count; i++)
            levels[i] = (uint8_t)(pnm.most == 255 ? numbers[i]
                                                  : lrint((double)numbers[i] / pnm.most * 255));
        codec_convert_row(levels, pnm.channels, out->data + y * out->stride, 3, pnm.width);
    }
    return 0;
}

const struct codec pnm_codec = {
    .name = "PNM",
    .signatures = { { "P1 ", 0 },
                    { "P2 ", 0 },
                    { "P3 ", 0 },
                    { "P4 ", 0 },
                    { "P5 ", 0 },
                    { "P6 ", 0 } },
    .open = open_pnm,
    .decode = decode,
    .decode_indices = decode_indices,
};
