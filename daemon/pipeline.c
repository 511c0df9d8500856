#include "daemon/pipeline.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "echo/augment/recipe.h"
#include "io/codec/image.h"
#include "io/sample.h"

/* The first samples and some from all over the source are tried when a stream is made. */
enum { PROBE_SAMPLES = 16, MAX_PROBES = 1024, COLUMN_ALIGNMENT = 64, PAGE_BYTES = 4096 };

_Static_assert((int)MAX_FIELDS == WIRE_MAX_FIELDS && (int)NAME_BYTES == WIRE_NAME_BYTES &&
                   (int)FIELD_IMAGE == WIRE_IMAGE && (int)FIELD_INT == WIRE_INT64 &&
                   (int)FIELD_FLOAT == WIRE_FLOAT32 && (int)FIELD_TEXT == WIRE_TEXT &&
                   (int)FIELD_BYTES == WIRE_BYTES,
               "fields go on the wire as they are");

static unsigned find_decode(struct pipeline *pipeline, unsigned field)
{
    const struct field_config *fields = pipeline->config->fields;
    for (unsigned decode = 0; decode < pipeline->decode_count; decode++) {
        const struct field_config *other = &fields[pipeline->decoded_fields[decode]];
        if (!strcmp(other->from, fields[field].from) && other->channels == fields[field].channels)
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
        pipeline->views[pipeline->view_count++] =
            (struct view){ .field = i, .decode = find_decode(pipeline, i), .cut = cut };
        for (unsigned op = cut; op < field->augment.count; op++) {
            pipeline->has_crop_point = true;
            pipeline->resizes_after_crop |= field->augment.ops[op].kind == OP_RESIZE ||
                                            field->augment.ops[op].kind == OP_RANDOM_RESIZED_CROP;
        }
    }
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

/* The first good sample sets the shapes, and later ones are checked against them. */
static int probe_views(struct pipeline *pipeline, struct image_decoder *decoder,
                       const struct sample *sample, struct error *err)
{
    for (unsigned i = 0; i < pipeline->view_count; i++) {
        struct view *view = &pipeline->views[i];
        const struct op_list *ops = &pipeline->config->fields[view->field].augment;
        const struct value *value = &sample->values[view->field];
        struct image_info info;
        struct recipe crop, whole;
        TRY(image_open(decoder, value->bytes, value->length, &info, err));
        TRY(recipe_draw(&crop, ops, 0, view->cut, info.width, info.height, 0, err));
        TRY(recipe_draw(&whole, ops, 0, ops->count, info.width, info.height, 0, err));
        if (*pipeline->shape_origin) {
            TRY(pipeline_check_shape(pipeline, view, whole.width, whole.height, err));
            continue;
        }
        view->width = whole.width;
        view->height = whole.height;
        view->crop_width = crop.width;
        view->crop_height = crop.height;
    }
    if (!*pipeline->shape_origin)
        snprintf(pipeline->shape_origin, sizeof pipeline->shape_origin, "%.255s",
                 *sample->key ? sample->key : sample->path);
    return 0;
}

/* Returns 1 for a bad sample, which `err` then describes. */
static int probe_sample(struct pipeline *pipeline, struct image_decoder *decoder, uint64_t index,
                        struct error *err)
{
    AUTO_FREE uint8_t *bytes = NULL;
    struct sample sample;
    TRY(sample_read(pipeline->source, index, &bytes, err));
    int result = sample_parse(&sample, pipeline->source, index, bytes, pipeline->config, err);
    if (result == 0)
        result = probe_views(pipeline, decoder, &sample, err);
    if (result < 0)
        sample_blame(&sample, err);
    sample_release(&sample);
    return result == -EBADMSG ? 1 : result;
}

static int probe_samples(struct pipeline *pipeline, struct image_decoder *decoder,
                         struct error *err)
{
    uint64_t samples = pipeline->source->samples, probes = MIN(samples, MAX_PROBES);
    struct error first_bad = { 0 };
    for (uint64_t i = 0, good = 0; i < probes && good < 2 * (uint64_t)PROBE_SAMPLES; i++) {
        uint64_t index =
            i < PROBE_SAMPLES ? i : samples - 1 - (probes - 1 - i) * (samples / probes);
        int result = probe_sample(pipeline, decoder, index, err);
        TRY(result);
        good += result == 0;
        if (result && !first_bad.code)
            first_bad = *err;
    }
    if (*pipeline->shape_origin)
        return 0;
    return fail(err, EBADMSG,
                "most samples are bad (all %" PRIu64 " that were tried); the first: %s", probes,
                first_bad.message);
}

static int probe(struct pipeline *pipeline, struct error *err)
{
    struct image_decoder *decoder = image_decoder_new();
    int result = decoder ? probe_samples(pipeline, decoder, err) : fail_memory(err);
    image_decoder_free(decoder);
    return result;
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
    wire->height = (uint32_t)view->height;
    wire->width = (uint32_t)view->width;
    wire->channels = pipeline->config->fields[view->field].channels;
    view->bytes = (size_t)wire->height * wire->width * wire->channels;
    view->output_offset = pipeline->output_bytes;
    view->crop_offset = pipeline->crop_bytes;
    pipeline->output_bytes += round_up(view->bytes, COLUMN_ALIGNMENT);
    pipeline->crop_bytes +=
        (size_t)view->crop_width * (size_t)view->crop_height * wire->channels + PIXEL_SLACK;
    wire->data_offset = add_column(pipeline, view->bytes);
}

/* Rows are packed, so a slot has room for the worst case but touches only what a batch needs. */
static void lay_out_strings(struct pipeline *pipeline, unsigned field, struct wire_field *wire)
{
    struct value_sizes sizes =
        sample_value_sizes(pipeline->source, &pipeline->config->fields[field]);
    size_t rows = pipeline->config->batch_size;
    pipeline->string_capacity[field] = rows * sizes.largest;
    wire->data_offset =
        reserve(pipeline, rows * sizes.largest, rows * MIN(sizes.largest, 2 * sizes.mean));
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
        wire->kind = config->fields[i].kind;
        if (wire->kind == WIRE_INT64 || wire->kind == WIRE_FLOAT32) {
            wire->data_offset =
                add_column(pipeline, wire->kind == WIRE_INT64 ? sizeof(int64_t) : sizeof(float));
            continue;
        }
        wire->places_offset = add_column(pipeline, sizeof(struct wire_place));
        if (wire->kind == WIRE_IMAGE)
            lay_out_view(pipeline, view++, wire);
        else
            lay_out_strings(pipeline, i, wire);
    }
    layout->slot_bytes = round_up(layout->slot_bytes, PAGE_BYTES);
    pipeline->slot_charge = round_up(pipeline->slot_charge, PAGE_BYTES);
}

int pipeline_check_world(const struct pipeline *pipeline, uint32_t world_size, struct error *err)
{
    const struct stream_config *config = pipeline->config;
    uint64_t needed = (uint64_t)config->batch_size * world_size;
    if (config->mode == MODE_EVAL || pipeline->source->samples >= needed)
        return 0;
    return fail(
        err, EINVAL,
        "%.300s has %" PRIu64 " samples, but one step needs %" PRIu64 " (batch_size %u times "
        "world_size %u); lower batch_size or add data",
        config->source.items[0], pipeline->source->samples, needed, config->batch_size, world_size);
}

static int build(struct pipeline *pipeline, struct error *err)
{
    TRY(source_index(pipeline->source, err));
    if (!pipeline->config->field_count)
        TRY(sample_infer_fields(pipeline->source, pipeline->config, err));
    find_views(pipeline);
    TRY(probe(pipeline, err));
    TRY(pipeline_check_world(pipeline, 1, err));
    lay_out(pipeline);
    return 0;
}

int pipeline_new(struct stream_config *config, struct source *source, struct pipeline **out,
                 struct error *err)
{
    struct pipeline *pipeline = calloc(1, sizeof *pipeline);
    if (!pipeline) {
        stream_config_free(config);
        source_free(source);
        return fail_memory(err);
    }
    pipeline->config = config;
    pipeline->source = source;
    int result = build(pipeline, err);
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
    free(pipeline);
}

enum echo_point pipeline_point(const struct pipeline *pipeline, enum echo_point point)
{
    if (point == AFTER_BATCH || (point == AFTER_CROP && !pipeline->has_crop_point))
        return AFTER_AUGMENT;
    return point;
}
