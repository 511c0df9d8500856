/* GIF through giflib. An animation gives its first frame, and transparency is dropped. */
#include <gif_lib.h>

#include "io/codec/codec.h"

struct gif {
    const uint8_t *next;
    size_t left;
    GifFileType *handle;
    int error, transparent;
    struct region canvas;
};

static void gif_close(struct gif *gif)
{
    if (gif->handle)
        DGifCloseFile(gif->handle, &gif->error);
}

#define AUTO_GIF __attribute__((cleanup(gif_close)))

static int read_bytes(GifFileType *handle, GifByteType *out, int wanted)
{
    struct gif *gif = handle->UserData;
    size_t length = MIN((size_t)wanted, gif->left);
    memcpy(out, gif->next, length);
    gif->next += length;
    gif->left -= length;
    return (int)length;
}

static int explain(const struct gif *gif, struct error *err)
{
    int code = gif->handle ? gif->handle->Error : gif->error;
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM)
        return fail_memory(err);
    return fail(err, EBADMSG, "cannot decode the GIF: it is %s",
                gif->left ? "damaged" : "cut short");
}

static bool read_extension(struct gif *gif)
{
    int code;
    GifByteType *block;
    GraphicsControlBlock control;
    if (!DGifGetExtension(gif->handle, &code, &block))
        return false;
    if (block && code == GRAPHICS_EXT_FUNC_CODE && DGifExtensionToGCB(*block, block + 1, &control))
        gif->transparent = control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(gif->handle, &block))
            return false;
    return true;
}

/* Reads up to the first frame's pixels. A frame that overhangs the screen widens it. */
static int gif_start(const struct codec_state *file, struct gif *gif)
{
    *gif = (struct gif){ .next = file->bytes, .left = file->length };
    gif->handle = DGifOpen(gif, read_bytes, &gif->error);
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (gif->handle && DGifGetRecordType(gif->handle, &type) && type == EXTENSION_RECORD_TYPE)
        if (!read_extension(gif))
            break;
    if (type != IMAGE_DESC_RECORD_TYPE || !DGifGetImageDesc(gif->handle))
        return explain(gif, file->err);
    const GifImageDesc *frame = &gif->handle->Image;
    if (!frame->Width || !frame->Height)
        return explain(gif, file->err);
    gif->canvas = (struct region){ 0, 0, MAX(gif->handle->SWidth, frame->Left + frame->Width),
                                   MAX(gif->handle->SHeight, frame->Top + frame->Height) };
    return 0;
}

static int open_gif(struct codec_state *file, struct image_info *info)
{
    AUTO_GIF struct gif gif = { 0 };
    TRY(gif_start(file, &gif));
    info->width = gif.canvas.width;
    info->height = gif.canvas.height;
    info->index_bytes = 1;
    return 0;
}

static int decode_indices(struct codec_state *file, uint16_t *out)
{
    static const struct pass {
        int first, step;
    } in_order[] = { { 0, 1 }, { 0 } },
      interlaced[] = { { 0, 8 }, { 4, 8 }, { 2, 4 }, { 1, 2 }, { 0 } };
    AUTO_GIF struct gif gif = { 0 };
    TRY(gif_start(file, &gif));
    const GifImageDesc frame = gif.handle->Image;
    uint8_t *row = scratch_get(&file->work[0], (size_t)frame.Width);
    if (!row)
        return fail_memory(file->err);
    for (size_t i = 0; i < region_bytes(gif.canvas, 1); i++)
        out[i] = (uint16_t)MAX(gif.transparent, 0);
    for (const struct pass *pass = frame.Interlace ? interlaced : in_order; pass->step; pass++) {
        for (int y = pass->first; y < frame.Height; y += pass->step) {
            if (!DGifGetLine(gif.handle, row, frame.Width))
                return explain(&gif, file->err);
            uint16_t *to = out + (size_t)(frame.Top + y) * (size_t)gif.canvas.width + frame.Left;
            for (int x = 0; x < frame.Width; x++)
                to[x] = row[x];
        }
    }
    return 0;
}

static int decode(struct codec_state *file, const struct pixels *out)
{
    AUTO_GIF struct gif gif = { 0 };
    TRY(gif_start(file, &gif));
    const ColorMapObject *map =
        gif.handle->Image.ColorMap ? gif.handle->Image.ColorMap : gif.handle->SColorMap;
    uint8_t palette[256][3] = { 0 };
    for (int i = 0; i < (map ? map->ColorCount : 256); i++) {
        if (map)
            memcpy(palette[i], &map->Colors[i], 3);
        else
            memset(palette[i], i, 3);
    }
    return codec_decode_by_palette(&gif_codec, file, palette, out);
}

const struct codec gif_codec = {
    .name = "GIF",
    .signatures = { { "GIF8", 0 } },
    .open = open_gif,
    .decode = decode,
    .decode_indices = decode_indices,
};
