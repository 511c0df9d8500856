/* WebP through libwebp. Alpha is dropped, and an animation gives its first frame. */
#include <webp/decode.h>
#include <webp/demux.h>

#include "io/codec/codec.h"
#include "io/codec/exif.h"

enum { LOSSLESS = 2 };

static int explain(VP8StatusCode status, struct error *err)
{
    if (status == VP8_STATUS_OK)
        return 0;
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return fail_memory(err);
    return fail(err, EBADMSG, "cannot decode the WebP: it is %s",
                status == VP8_STATUS_NOT_ENOUGH_DATA ? "cut short" : "damaged");
}

static int open_webp(struct codec_state *file, struct image_info *info)
{
    WebPBitstreamFeatures features;
    TRY(explain(WebPGetFeatures(file->bytes, file->length, &features), file->err));
    info->lossy = features.format != LOSSLESS;
    info->width = features.width;
    info->height = features.height;
    return 0;
}

static int decode_still(const uint8_t *bytes, size_t length, const struct pixels *out,
                        struct error *err)
{
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return fail(err, EIO, "libwebp has another version than echod was built for");
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){ out->data, (int)out->stride,
                                             (size_t)(out->region.height - 1) * out->stride +
                                                 (size_t)out->region.width * 3 };
    return explain(WebPDecode(bytes, length, &config), err);
}

static int decode_first_frame(const WebPDemuxer *demuxer, const struct pixels *out,
                              struct error *err)
{
    WebPIterator frame;
    if (!demuxer || !WebPDemuxGetFrame(demuxer, 1, &frame) ||
        frame.x_offset + frame.width > out->region.width ||
        frame.y_offset + frame.height > out->region.height)
        return explain(VP8_STATUS_BITSTREAM_ERROR, err);
    memset(out->data, 0, (size_t)out->region.height * out->stride);
    struct pixels place = pixels_view(
        out, (struct region){ frame.x_offset, frame.y_offset, frame.width, frame.height });
    return decode_still(frame.fragment.bytes, frame.fragment.size, &place, err);
}

static int decode(struct codec_state *file, const struct pixels *out)
{
    WebPBitstreamFeatures features;
    TRY(explain(WebPGetFeatures(file->bytes, file->length, &features), file->err));
    if (!features.has_animation)
        return decode_still(file->bytes, file->length, out, file->err);
    WebPDemuxer *demuxer = WebPDemux(&(WebPData){ file->bytes, file->length });
    int result = decode_first_frame(demuxer, out, file->err);
    WebPDemuxDelete(demuxer);
    return result;
}

const struct codec webp_codec = {
    .name = "WebP",
    .signatures = { { "WEBPVP8", 8 } },
    .open = open_webp,
    .decode = decode,
    .orientation = exif_orientation_of_webp,
};
