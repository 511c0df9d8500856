#include "daemon/pipeline.h"

#include <inttypes.h>
#include <string.h>

#include "client/echod.h"
#include "echo/augment/recipe.h"
#include "io/fields.h"

enum { COLUMN_ALIGNMENT = 64, PAGE_BYTES = 4096, PROBED_TO_LARGEST = 8 };
#define SPARE_PACKED_BYTES (16 * MIB)

_Static_assert((int)MAX_FIELDS == WIRE_MAX_FIELDS && (int)NAME_BYTES == WIRE_NAME_BYTES &&
                   (int)MAX_DIMENSIONS == WIRE_MAX_DIMENSIONS &&
                   (int)ELEMENT_BYTES == ECHOD_BYTES && (int)ELEMENT_FLOAT64 == ECHOD_FLOAT64,
               "fields go on the wire as they are");

static unsigned find_decode(struct pipeline *pipeline, unsigned field)
{
    const struct field_config *fields = pipeline->config->fields;
    for (unsigned decode = 0; decode < pipeline->decode_count; decode++) {
        const struct field_config *other = &fields[pipeline->decoded_fields[decode]];
        if (!strcmp(other->from, fields[field].from) && other->channels == fields[field].channels &&
            other->exif == fields[field].exif)
            return decode;
    }
    pipeline->decoded_fields[pipeline->decode_count] = field;
    return pipeline->decode_count++;
}

static void find_views(struct pipeline *pipeline)
{
    for (unsigned i = 0; i < pipeline->config->field_count; i++) {
        const struct field_config *field = &pipeline->config->fields[i];
        pipeline->has_strings |= field_is_string(field);
        if (field->kind != FIELD_IMAGE)
            continue;
        unsigned cut = ops_until_size_is_fixed(&field->augment);
        cut = cut ? cut : field->augment.count;
        pipeline->views[pipeline->view_count++] = (struct view){
            .field = i, .decode = find_decode(pipeline, i), .boxes = -1, .cut = cut
        };
        for (unsigned op = cut; op < field->augment.count; op++) {
            pipeline->has_crop_point = true;
            pipeline->resizes_after_crop |= field->augment.ops[op].kind == OP_RESIZE ||
                                            field->augment.ops[op].kind == OP_RANDOM_RESIZED_CROP;
        }
    }
}

static int find_boxes(struct pipeline *pipeline, struct error *err)
{
    const struct stream_config *config = pipeline->config;
    for (struct view *view = pipeline->views; view < pipeline->views + pipeline->view_count;
         view++) {
        const struct field_config *image = &config->fields[view->field];
        for (unsigned i = 0; i < config->field_count; i++) {
            if (config->fields[i].kind != FIELD_BOXES ||
                strcmp(config->fields[i].of, image->name) != 0)
                continue;
            if (view->boxes >= 0)
                return fail(err, EINVAL,
                            "fields.%s.of: the image \"%s\" has boxes already; name another",
                            config->fields[i].name, image->name);
            view->boxes = (int)i;
        }
        for (unsigned op = 0; view->boxes < 0 && op < image->augment.count; op++)
            if (image->augment.ops[op].kind == OP_IOU_CROP)
                return fail(err, EINVAL,
                            "augment: iou_crop needs boxes, and the field \"%s\" has none; add a "
                            "field that is taken as boxes",
                            image->name);
    }
    return 0;
}

int pipeline_check_form(const struct pipeline *pipeline, unsigned field, const struct value *value,
                        struct error *err)
{
    const struct sized_field *sized = &pipeline->sized[field];
    struct form form = value->form;
    if (sized->ragged)
        form.shape[0] = sized->form.shape[0];
    if (pipeline->source->format == FORMAT_TOKENS || (sized->ragged && !value->length) ||
        (form.type == sized->form.type && form.dimensions == sized->form.dimensions &&
         !memcmp(form.shape, sized->form.shape, sizeof form.shape)))
        return 0;
    return fail(err, EINVAL,
                "field \"%s\" is %s here, but %s for %s; with \"ragged\": true the first dimension "
                "may vary, and for more, take it as bytes",
                pipeline->config->fields[field].name, form_text(&value->form).text,
                form_text(&sized->form).text, pipeline->shape_origin);
}

size_t pipeline_mean_bytes(const struct pipeline *pipeline)
{
    const struct source *source = pipeline->source;
    return source->sequential ? divide_up(pipeline->probed_bytes, pipeline->probed)
                              : divide_up(source->total_bytes, source->samples);
}

int pipeline_check_shape(const struct pipeline *pipeline, const struct view *view, int32_t width,
                         int32_t height, struct error *err)
{
    if (width == view->width && height == view->height)
        return 0;
    return fail(
        err, EINVAL,
        "field \"%s\" comes out %dx%d here, but %dx%d for %s; a batch needs one size, so add "
        "an operation that fixes it to \"augment\", such as center_crop or resize to "
        "[height, width]",
        pipeline->config->fields[view->field].name, width, height, view->width, view->height,
        pipeline->shape_origin);
}

/* Returns the offset of `bytes` more in a slot, of which `touched` count against the budget. */
static size_t reserve(struct pipeline *pipeline, size_t bytes, size_t touched)
{
    size_t offset = pipeline->layout.slot_bytes;
    pipeline->layout.slot_bytes += round_up(bytes, COLUMN_ALIGNMENT);
    pipeline->slot_charge += round_up(touched, COLUMN_ALIGNMENT);
    return offset;
}

static size_t add_column(struct pipeline *pipeline, size_t row_bytes)
{
    size_t bytes = row_bytes * pipeline->config->batch_size;
    size_t offset = reserve(pipeline, bytes, bytes);
    pipeline->columns[pipeline->column_count++] = (struct column){ offset, row_bytes };
    return offset;
}

static void lay_out_view(struct pipeline *pipeline, struct view *view, struct wire_field *wire)
{
    uint32_t channels = pipeline->config->fields[view->field].channels;
    wire->kind = WIRE_IMAGE;
    wire->dimensions = 3;
    memcpy(wire->shape, (uint32_t[]){ (uint32_t)view->height, (uint32_t)view->width, channels },
           3 * sizeof channels);
    wire->places_offset = add_column(pipeline, sizeof(struct wire_place));
    view->bytes = (size_t)view->height * (size_t)view->width * channels;
    view->output_offset = pipeline->output_bytes;
    view->crop_offset = pipeline->crop_bytes;
    pipeline->output_bytes += round_up(view->bytes, COLUMN_ALIGNMENT);
    pipeline->crop_bytes +=
        (size_t)view->crop_width * (size_t)view->crop_height * channels + PIXEL_SLACK;
    wire->data_offset = add_column(pipeline, view->bytes);
}

/* A slot has room for far longer rows than were seen, but touches only what a batch needs. */
static void lay_out_packed(struct pipeline *pipeline, unsigned field, struct wire_field *wire)
{
    struct sized_field *sized = &pipeline->sized[field];
    size_t rows = pipeline->config->batch_size, given = pipeline->config->fields[field].max_bytes;
    sized->capacity = given ? rows * round_up(MIN(given, MAX_SAMPLE_BYTES), 8)
                            : rows * sized->largest_bytes * PROBED_TO_LARGEST +
                                  pipeline->source->largest_bytes + SPARE_PACKED_BYTES;
    wire->kind = WIRE_PACKED;
    wire->places_offset = add_column(pipeline, sizeof(struct wire_place));
    wire->data_offset =
        reserve(pipeline, sized->capacity,
                MIN(sized->capacity, 2 * rows * divide_up(sized->total_bytes, pipeline->probed)));
}

static void lay_out_values(struct pipeline *pipeline, unsigned index, struct wire_field *wire)
{
    const struct field_config *field = &pipeline->config->fields[index];
    struct form form = { .type = field->kind == FIELD_INT ? ELEMENT_INT64 : ELEMENT_FLOAT32 };
    if (field->kind == FIELD_TEXT || field->kind == FIELD_BYTES)
        form.type = field->kind == FIELD_TEXT ? ELEMENT_TEXT : ELEMENT_BYTES;
    else if (field->kind == FIELD_NPY)
        form = pipeline->sized[index].form;
    else if (*field->of)
        form = (struct form){ form.type, field->kind == FIELD_BOXES ? 2 : 1, { 0, 4 } };
    wire->type = pipeline->source->format == FORMAT_TOKENS ? ELEMENT_INT64 : form.type;
    wire->dimensions = form.dimensions;
    size_t row_bytes = element_traits[wire->type].bytes;
    for (unsigned i = 0; i < form.dimensions; i++)
        row_bytes *= wire->shape[i] = form.shape[i];
    if (field->kind == FIELD_NPY ? pipeline->sized[index].ragged : field_is_string(field)) {
        lay_out_packed(pipeline, index, wire);
        return;
    }
    wire->kind = WIRE_FIXED;
    wire->data_offset = add_column(pipeline, row_bytes);
}

static void lay_out(struct pipeline *pipeline)
{
    const struct stream_config *config = pipeline->config;
    struct welcome_message *layout = &pipeline->layout;
    *layout = (struct welcome_message){ .type = MESSAGE_WELCOME,
                                        .version = PROTOCOL_VERSION,
                                        .flags = config->mode == MODE_EVAL ? WELCOME_EVAL : 0,
                                        .batch_size = config->batch_size,
                                        .field_count = config->field_count,
                                        .samples = pipeline->source->samples };
    layout->ids_offset = add_column(pipeline, sizeof(int64_t));
    layout->uses_offset = add_column(pipeline, sizeof(int64_t));
    struct view *view = pipeline->views;
    for (unsigned i = 0; i < config->field_count; i++) {
        struct wire_field *wire = &layout->fields[i];
        memcpy(wire->name, config->fields[i].name, sizeof wire->name);
        if (config->fields[i].kind == FIELD_IMAGE)
            lay_out_view(pipeline, view++, wire);
        else
            lay_out_values(pipeline, i, wire);
    }
    layout->slot_bytes = round_up(layout->slot_bytes, PAGE_BYTES);
    pipeline->slot_charge = round_up(pipeline->slot_charge, PAGE_BYTES);
}

int pipeline_check_world(const struct pipeline *pipeline, uint32_t world_size, struct error *err)
{
    const struct stream_config *config = pipeline->config;
    uint64_t needed = (uint64_t)config->batch_size * world_size;
    if (config->mode == MODE_EVAL || !pipeline->source->samples ||
        pipeline->source->samples >= needed)
        return 0;
    return fail(
        err, EINVAL,
        "%.300s has %" PRIu64 " samples, but one step needs %" PRIu64 " (batch_size %u times "
        "world_size %u); lower batch_size or add data",
        pipeline->source->paths.count == 1 ? pipeline->source->paths.items[0] : "the source",
        pipeline->source->samples, needed, config->batch_size, world_size);
}

static int build(struct pipeline *pipeline, const struct index_options *options, struct error *err)
{
    const struct stream_config *config = pipeline->config;
    TRY(source_index(pipeline->source, config, options, err));
    TRY(fields_complete(pipeline->source, pipeline->config, err));
    find_views(pipeline);
    TRY(find_boxes(pipeline, err));
    TRY(pipeline_probe(pipeline, err));
    if (config->mode == MODE_TRAIN && !pipeline->source->samples && !config->epoch_steps)
        return fail(
            err, EINVAL,
            "epoch_steps: this source's samples can't be counted without reading it all, so say "
            "how many steps make an epoch, such as samples // (batch_size * world_size)");
    TRY(pipeline_check_world(pipeline, 1, err));
    lay_out(pipeline);
    if (pipeline->view_count && pipeline->source->samples)
        pipeline->atlas = atlas_new(pipeline->source->samples);
    return 0;
}

int pipeline_new(struct stream_config *config, struct source *source,
                 const struct index_options *options, struct pipeline **out, struct error *err)
{
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        stream_config_free(config);
        source_free(source);
        return fail_memory(err);
    }
    pipeline->config = config;
    pipeline->source = source;
    int result = build(pipeline, options, err);
    if (result < 0)
        pipeline_free(pipeline);
    else
        *out = pipeline;
    return result;
}

void pipeline_free(struct pipeline *pipeline)
{
    if (!pipeline)
        return;
    stream_config_free(pipeline->config);
    source_free(pipeline->source);
    atlas_free(pipeline->atlas);
    free(pipeline);
}

enum echo_point pipeline_point(const struct pipeline *pipeline, enum echo_point point)
{
    if (point == AFTER_BATCH || (point == AFTER_CROP && !pipeline->has_crop_point))
        return AFTER_AUGMENT;
    return point;
}
