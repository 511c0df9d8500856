#include "io/codec/png.h"

#include <png.h>

#include "base/bytes.h"

enum { HEADER_BYTES = 24 };

struct reading {
    const uint8_t *bytes;
    size_t left;
    bool lacked_memory;
    struct error *err;
};

int png_file_open(const uint8_t *bytes, size_t length, struct image_info *info, struct error *err)
{
    if (length < HEADER_BYTES || memcmp(bytes + 12, "IHDR", 4) != 0)
        return fail(err, EBADMSG, "cannot decode the PNG: it has no header");
    info->width = (int32_t)MIN(load_big_u32(bytes + 16), (uint32_t)INT32_MAX);
    info->height = (int32_t)MIN(load_big_u32(bytes + 20), (uint32_t)INT32_MAX);
    return 0;
}

static void escape_with_error(png_structp png, png_const_charp message)
{
    struct reading *reading = png_get_error_ptr(png);
    error_set(reading->err, reading->lacked_memory ? ENOMEM : EBADMSG, "cannot decode the PNG: %s",
              message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, png_const_charp message)
{
    (void)png, (void)message;
}

/* A shortage of memory mustn't pass for a bad sample. */
static png_voidp allocate(png_structp png, png_alloc_size_t bytes)
{
    void *memory = malloc(bytes);
    ((struct reading *)png_get_mem_ptr(png))->lacked_memory |= !memory;
    return memory;
}

static void release(png_structp png, png_voidp memory)
{
    (void)png;
    free(memory);
}

static void read_bytes(png_structp png, png_bytep out, size_t length)
{
    struct reading *reading = png_get_io_ptr(png);
    if (length > reading->left)
        png_error(png, "it is cut short");
    memcpy(out, reading->bytes, length);
    reading->bytes += length;
    reading->left -= length;
}

static int read_image(png_structp png, png_infop info, struct reading *reading,
                      const struct pixels *out)
{
    if (setjmp(png_jmpbuf(png)))
        return error_result(reading->err);
    png_set_read_fn(png, reading, read_bytes);
    png_set_user_limits(png, INT32_MAX, INT32_MAX);
    png_set_crc_action(png, PNG_CRC_QUIET_USE, PNG_CRC_QUIET_USE);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (png_get_rowbytes(png, info) != (size_t)out->region.width * 3)
        png_error(png, "its rows have an unexpected size");
    for (; passes; passes--)
        for (size_t y = 0; y < (size_t)out->region.height; y++)
            png_read_row(png, out->data + y * out->stride, NULL);
    return 0;
}

int png_file_decode(const uint8_t *bytes, size_t length, const struct pixels *out,
                    struct error *err)
{
    struct reading reading = { bytes, length, false, err };
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reading, escape_with_error,
                                               ignore_warning, &reading, allocate, release);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    int result = info ? read_image(png, info, &reading, out) : fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return result;
}
