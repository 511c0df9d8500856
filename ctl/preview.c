/* echoctl preview: a row for each sample, with its fresh use first. */
#include <png.h>
#include <string.h>

#include "base/base64.h"
#include "base/text.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "io/codec/image.h"
#include "io/codec/jpeg/jpeg_write.h"

enum { GAP = 6, BACKGROUND = 240, QUALITY = 92 };

static void draw_box(const struct pixels *cell, const json_t *box)
{
    int32_t sides[4];
    for (size_t i = 0; i < 4; i++)
        sides[i] = (int32_t)CLAMP(json_number_value(json_array_get(box, i)), 0,
                                  (i % 2 ? cell->region.height : cell->region.width) - 1);
    for (int32_t y = sides[1]; y <= sides[3]; y++)
        for (int32_t x = sides[0]; x <= sides[2]; x++)
            if (MIN(MIN(x - sides[0], sides[2] - x), MIN(y - sides[1], sides[3] - y)) < 2)
                memcpy(cell->data + (size_t)y * cell->stride + (size_t)x * 3,
                       (uint8_t[]){ 255, 213, 61 }, 3);
}

static int draw_picture(struct image_decoder *decoder, const json_t *picture, struct pixels cell,
                        struct error *err)
{
    size_t index;
    json_t *box;
    struct image_info info;
    AUTO_FREE char *jpeg = strdup(text_at(picture, "jpeg"));
    if (!jpeg)
        return fail_memory(err);
    TRY(image_open(decoder, (uint8_t *)jpeg, base64_decode(jpeg), false, &info, err));
    if (info.width > cell.region.width || info.height > cell.region.height)
        return fail(err, EPROTO, "the daemon sent a picture of another size than it said");
    cell.region = (struct region){ 0, 0, info.width, info.height };
    TRY(image_decode(decoder, &cell, NULL, err));
    json_array_foreach (json_object_get(picture, "boxes"), index, box)
        draw_box(&cell, box);
    return 0;
}

static int draw_sheet(const json_t *samples, struct region cell, const struct pixels *sheet,
                      struct error *err)
{
    struct image_decoder *decoder = image_decoder_new(cpu_detect());
    int result = decoder ? 0 : fail_memory(err);
    memset(sheet->data, BACKGROUND, region_bytes(sheet->region, 3));
    for (size_t row = 0; row < json_array_size(samples); row++) {
        const json_t *uses = json_object_get(json_array_get(samples, row), "uses");
        cell.y = GAP + (int32_t)row * (cell.height + GAP);
        for (size_t i = 0; result == 0 && i < json_array_size(uses); i++) {
            cell.x = GAP + (int32_t)i * (cell.width + GAP);
            if (cell.x < sheet->region.width)
                result =
                    draw_picture(decoder, json_array_get(uses, i), pixels_view(sheet, cell), err);
        }
    }
    image_decoder_free(decoder);
    return result;
}

static int save(const struct pixels *sheet, const char *path, struct error *err)
{
    png_image png = { .version = PNG_IMAGE_VERSION,
                      .width = (uint32_t)sheet->region.width,
                      .height = (uint32_t)sheet->region.height,
                      .format = PNG_FORMAT_RGB };
    if (!text_ends(path, ".jpg") && !text_ends(path, ".jpeg"))
        return png_image_write_to_file(&png, path, 0, sheet->data, 0, NULL)
                   ? 0
                   : fail(err, EIO, "%s: %s", path, png.message);
    AUTO_FREE uint8_t *bytes = NULL;
    size_t length;
    TRY(jpeg_write(sheet, QUALITY, 1, &bytes, &length, err));
    FILE *file = fopen(path, "we");
    bool written = file && fwrite(bytes, 1, length, file) == length;
    return file && fclose(file) == 0 && written ? 0 : fail(err, errno, "%s: %m", path);
}

int run_preview(struct invocation *invocation, struct error *err)
{
    static const struct setting table[] = {
        { "output", 0, &setting_text, "\"preview.png\"", .max = PATH_MAX - 1 }, { 0 }
    };
    char path[PATH_MAX];
    json_auto_t *reply = NULL;
    TRY(take_all_options(invocation, table, path, err));
    TRY(request(invocation, "GET", invocation->words.items[0], "/preview", NULL, &reply, err));
    json_t *samples = json_object_get(reply, "samples"),
           *uses = json_object_get(json_array_get(samples, 0), "uses"), *picture;
    if (invocation->json || !json_array_size(uses)) {
        invocation->json ? print_json(reply) : print_outline(reply, 0);
        return 0;
    }
    size_t index;
    struct region cell = { 0 };
    for (size_t row = 0; row < json_array_size(samples); row++)
        json_array_foreach (json_object_get(json_array_get(samples, row), "uses"), index, picture)
            cell = region_union(cell, (struct region){ 0, 0, (int32_t)number_at(picture, "width"),
                                                       (int32_t)number_at(picture, "height") });
    struct region whole = { 0, 0, GAP + (int32_t)json_array_size(uses) * (cell.width + GAP),
                            GAP + (int32_t)json_array_size(samples) * (cell.height + GAP) };
    AUTO_FREE uint8_t *memory = malloc(region_bytes(whole, 3) + PIXEL_SLACK);
    struct pixels sheet = pixels_packed(memory, whole, 3);
    TRY(memory ? draw_sheet(samples, cell, &sheet, err) : fail_memory(err));
    TRY(save(&sheet, path, err));
    print_line("%s: %zu samples, each beside its echoes at %s", path, json_array_size(samples),
               text_at(reply, "at"));
    return 0;
}
