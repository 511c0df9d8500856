#include "io/codec/jpeg/jpeg_write.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

struct writing {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    struct error *err;
};

static void escape_with_error(j_common_ptr jpeg)
{
    struct writing *writing = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    error_set(writing->err, EIO, "cannot write a JPEG: %s", message);
    longjmp(writing->escape, 1);
}

static int write_rows(struct writing *writing, const struct pixels *image, int quality,
                      unsigned orientation, FILE *file)
{
    struct jpeg_compress_struct *jpeg = &writing->jpeg;
    if (setjmp(writing->escape))
        return error_result(writing->err);
    jpeg_create_compress(jpeg);
    jpeg_stdio_dest(jpeg, file);
    jpeg->image_width = (JDIMENSION)image->region.width;
    jpeg->image_height = (JDIMENSION)image->region.height;
    jpeg->input_components = (int)image->channels;
    jpeg->in_color_space = image->channels == 3 ? JCS_RGB : JCS_GRAYSCALE;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg->optimize_coding = TRUE;
    jpeg_start_compress(jpeg, TRUE);
    uint8_t exif[] = "Exif\0\0II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0?\0\0\0\0\0\0";
    exif[24] = (uint8_t)orientation;
    if (orientation > 1)
        jpeg_write_marker(jpeg, JPEG_APP0 + 1, exif, sizeof exif);
    for (size_t y = 0; y < jpeg->image_height; y++)
        jpeg_write_scanlines(jpeg, (JSAMPROW[]){ image->data + y * image->stride }, 1);
    jpeg_finish_compress(jpeg);
    return 0;
}

int jpeg_write(const struct pixels *image, int quality, unsigned orientation, uint8_t **bytes,
               size_t *length, struct error *err)
{
    struct writing writing = { .err = err };
    FILE *file = open_memstream((char **)bytes, length);
    if (!file)
        return fail_memory(err);
    writing.jpeg.err = jpeg_std_error(&writing.errors);
    writing.jpeg.client_data = &writing;
    writing.errors.error_exit = escape_with_error;
    int result = write_rows(&writing, image, quality, orientation, file);
    jpeg_destroy_compress(&writing.jpeg);
    return (fclose(file) || !*bytes) && result == 0 ? fail_memory(err) : result;
}
