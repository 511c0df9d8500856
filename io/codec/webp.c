#include "io/codec/webp.h"

#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

static int explain(VP8StatusCode status, struct error *err)
{
    if (status == VP8_STATUS_OK)
        return 0;
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return fail_memory(err);
    return fail(err, EBADMSG, "cannot decode the WebP: it is %s",
                status == VP8_STATUS_NOT_ENOUGH_DATA ? "cut short" : "damaged");
}

int webp_file_open(const uint8_t *bytes, size_t length, struct image_info *info, struct error *err)
{
    WebPBitstreamFeatures features;
    TRY(explain(WebPGetFeatures(bytes, length, &features), err));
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

int webp_file_decode(const uint8_t *bytes, size_t length, const struct pixels *out,
                     struct error *err)
{
    WebPBitstreamFeatures features;
    TRY(explain(WebPGetFeatures(bytes, length, &features), err));
    if (!features.has_animation)
        return decode_still(bytes, length, out, err);
    WebPDemuxer *demuxer = WebPDemux(&(WebPData){ bytes, length });
    int result = decode_first_frame(demuxer, out, err);
    WebPDemuxDelete(demuxer);
    return result;
}
