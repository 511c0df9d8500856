#include "io/codec/codec.h"

void codec_convert_row(const uint8_t *in, size_t in_channels, uint8_t *out, size_t out_channels,
                       size_t width)
{
    if (in_channels == out_channels) {
        memcpy(out, in, width * out_channels);
        return;
    }
    for (size_t x = 0; x < width; x++, in += in_channels, out += out_channels) {
        if (out_channels == 1)
            *out = in_channels < 3 ? *in : pixel_luma(in);
        else if (in_channels < 3)
            memset(out, *in, 3);
        else
            memcpy(out, in, 3);
    }
}

int codec_decode_by_palette(const struct codec *codec, struct codec_state *file,
                            const uint8_t palette[256][3], const struct pixels *out)
{
    size_t count = region_bytes(out->region, 1);
    uint16_t *indices = scratch_get(&file->work[1], count * sizeof *indices);
    if (!indices)
        return fail_memory(file->err);
    TRY(codec->decode_indices(file, indices));
    for (size_t i = 0; i < count; i++)
        memcpy(out->data + 3 * i, palette[indices[i] & 0xff], 3);
    return 0;
}
