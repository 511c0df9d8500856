#include "ctl/pack_sample.h"

#include <inttypes.h>
#include <math.h>

#include "base/log.h"
#include "base/text.h"
#include "config/json_text.h"
#include "io/codec/jpeg/jpeg_write.h"
#include "io/format/tar.h"
#include "io/sample/convert.h"
#include "io/source/walk.h"

struct image_file {
    const uint8_t *bytes;
    size_t length;
    uint8_t *owned;
    double scale[2];
};

static void write_member(FILE *out, uint64_t index, const char *extension, const void *bytes,
                         size_t length)
{
    uint8_t block[TAR_BLOCK];
    char name[64];
    snprintf(name, sizeof name, "%09" PRIu64 ".%.16s", index, extension);
    tar_make_header(block, name, length);
    fwrite(block, 1, sizeof block, out);
    fwrite(bytes, 1, length, out);
    fwrite(memset(block, 0, sizeof block), 1, -length % TAR_BLOCK, out);
}

static int shrink(struct sample_packer *packer, struct image_file *file, struct error *err)
{
    struct image_info info;
    TRY(image_open(packer->decoder, file->bytes, file->length, false, &info, err));
    double scale = (double)packer->max_side / MAX(info.width, info.height);
    if (scale >= 1)
        return 0;
    struct region whole = { 0, 0, info.width, info.height };
    struct region small = { 0, 0, (int32_t)MAX(rint(info.width * scale), 1),
                            (int32_t)MAX(rint(info.height * scale), 1) };
    AUTO_FREE uint8_t *decoded = malloc(region_bytes(whole, 3) + PIXEL_SLACK),
                      *resized = malloc(region_bytes(small, 3));
    if (!decoded || !resized)
        return fail_memory(err);
    struct pixels in = pixels_packed(decoded, whole, 3), out = pixels_packed(resized, small, 3);
    TRY(image_decode(packer->decoder, &in, NULL, err));
    struct resize resize = { whole.width, whole.height, small.width, small.height,
                             small,       BICUBIC,      false };
    if (resize_run(&packer->resizer, &resize, &in, resized) < 0)
        return fail_memory(err);
    TRY(jpeg_write(&out, (int)packer->quality, image_orientation(packer->decoder), &file->owned,
                   &file->length, err));
    file->bytes = file->owned;
    file->scale[0] = (double)small.width / whole.width;
    file->scale[1] = (double)small.height / whole.height;
    return 0;
}

/* Readers pick a decoder by it, so it follows the content and not the file's name. */
static const char *extension_of(const struct image_file *file)
{
    const char *kind = image_kind(file->bytes, file->length);
    return kind && !strcmp(kind, "PNG") ? "png" : kind && !strcmp(kind, "WebP") ? "webp" : "jpg";
}

static bool has_boxes(struct sample *sample)
{
    static const struct field_config boxes = { .kind = FIELD_BOXES };
    struct value value;
    struct error err;
    return sample->format->find(sample, &boxes, "bbox", &value, &err) > 0;
}

/* Shards don't state an image's size, so this is the last chance to notice a wrong one. */
static int check_size(struct sample_packer *packer, struct sample *sample, struct error *err)
{
    static const struct field_config field = { .name = "image",
                                               .from = "image",
                                               .kind = FIELD_IMAGE };
    struct value image;
    struct image_info info;
    bool readable = sample_find_field(sample, &field, &image, err) == 0 &&
                    image_open(packer->decoder, image.bytes, image.length, false, &info, err) == 0;
    return readable ? convert_check_size(&image, info.width, info.height, false, err) : 0;
}

static int add_annotations(json_t *about, struct sample *sample, const double *scale,
                           struct error *err)
{
    static const struct stream_config wanted = {
        .field_count = 3,
        .fields = { { .name = "boxes", .from = "bbox", .kind = FIELD_BOXES, .of = "image" },
                    { .name = "labels", .from = "category_id", .kind = FIELD_INT, .of = "boxes" },
                    { .name = "image_id", .from = "image_id", .kind = FIELD_BYTES } }
    };
    TRY(sample_find_fields(sample, &wanted, err));
    json_t *boxes = json_array(), *labels = json_array();
    for (size_t i = 0; i < value_count(&sample->values[1]); i++) {
        json_t *box = json_array();
        for (size_t side = 0; side < 4; side++)
            json_array_append_new(
                box, json_real(value_real_at(&sample->values[0], 4 * i + side) * scale[side % 2]));
        json_array_append_new(boxes, box);
        json_array_append_new(labels, json_integer(value_integer_at(&sample->values[1], i)));
    }
    const char *id = (const char *)sample->values[2].bytes;
    json_t *number = id[strspn(id, "0123456789")] ? NULL : json_loads(id, JSON_DECODE_ANY, NULL);
    return json_object_update_new(about, json_pack("{so so so}", "image_id",
                                                   number ? number : json_text_string(id), "boxes",
                                                   boxes, "labels", labels)) < 0
               ? fail_memory(err)
               : 0;
}

static int write_sample(struct sample_packer *packer, struct sample *sample,
                        struct image_file *file, FILE *out, struct error *err)
{
    uint64_t index = sample->raw.file;
    int result = packer->max_side ? shrink(packer, file, err) : 0;
    if (result == -EBADMSG)
        log_warning("%s: %s; packed as it is", sample->path, err->message);
    else
        TRY(result);
    json_auto_t *about =
        json_pack("{so}", "file", json_text_string(sample->path + packer->folder_bytes));
    if (has_boxes(sample) && check_size(packer, sample, err) < 0)
        log_warning("%s: %s", sample->path, err->message);
    if (has_boxes(sample))
        TRY(add_annotations(about, sample, file->scale, err));
    AUTO_FREE char *text = json_dumps(about, JSON_COMPACT);
    if (!text)
        return fail_memory(err);
    char label[16];
    write_member(out, index, extension_of(file), file->bytes, file->length);
    if (packer->source->files[index].label >= 0)
        write_member(
            out, index, "cls", label,
            (size_t)snprintf(label, sizeof label, "%d", packer->source->files[index].label));
    write_member(out, index, "json", text, strlen(text));
    return 0;
}

int pack_sample(struct sample_packer *packer, uint64_t index, FILE *out, struct error *err)
{
    struct record *record;
    struct sample sample;
    TRY(walk_read(packer->source, index, &record, err));
    struct image_file file = { record->bytes, record->length, NULL, { 1, 1 } };
    int result = sample_open(&sample, packer->source, record_raw(record), err);
    if (result == 0)
        result = write_sample(packer, &sample, &file, out, err);
    if (result < 0)
        sample_blame(&sample, err);
    sample_release(&sample);
    record_release(&record);
    free(file.owned);
    return result;
}
