#include "daemon/render/spec.h"

#include <inttypes.h>
#include <string.h>

#include "client/include/echod.h"
#include "echo/augment/recipe.h"
#include "io/source/fields.h"
#include "io/source/python.h"

enum { COLUMN_ALIGNMENT = 64, PAGE_BYTES = 4096, PROBED_TO_LARGEST = 8 };
#define SPARE_PACKED_BYTES (16 * MIB)

_Static_assert((int)MAX_FIELDS == WIRE_MAX_FIELDS && (int)NAME_BYTES == WIRE_NAME_BYTES &&
                   (int)MAX_DIMENSIONS == WIRE_MAX_DIMENSIONS &&
                   (int)ELEMENT_BYTES == ECHOD_BYTES && (int)ELEMENT_FLOAT64 == ECHOD_FLOAT64,
               "fields go on the wire as they are");

static unsigned find_decode(struct stream_spec *spec, unsigned field)
{
    const struct field_config *fields = spec->config->fields;
    for (unsigned decode = 0; decode < spec->decode_count; decode++) {
        const struct field_config *other = &fields[spec->decoded_fields[decode]];
        if (!strcmp(other->from, fields[field].from) && other->channels == fields[field].channels &&
            other->exif == fields[field].exif)
            return decode;
    }
    spec->decoded_fields[spec->decode_count] = field;
    return spec->decode_count++;
}

static void find_views(struct stream_spec *spec)
{
    for (unsigned i = 0; i < spec->config->field_count; i++) {
        const struct field_config *field = &spec->config->fields[i];
        spec->has_strings |= field_is_string(field);
        if (field->kind != FIELD_IMAGE)
            continue;
        unsigned cut = ops_until_size_is_fixed(&field->augment);
        cut = cut ? cut : field->augment.count;
        spec->views[spec->view_count++] =
            (struct view){ .field = i, .decode = find_decode(spec, i), .boxes = -1, .cut = cut };
        for (unsigned op = cut; op < field->augment.count; op++) {
            spec->has_crop_point = true;
            spec->resizes_after_crop |= field->augment.ops[op].kind == OP_RESIZE ||
                                        field->augment.ops[op].kind == OP_RANDOM_RESIZED_CROP;
        }
    }
}

static int find_boxes(struct stream_spec *spec, struct error *err)
{
    const struct stream_config *config = spec->config;
    for (struct view *view = spec->views; view < spec->views + spec->view_count; view++) {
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

int spec_check_form(const struct stream_spec *spec, unsigned field, const struct value *value,
                    struct error *err)
{
    const struct sized_field *sized = &spec->sized[field];
    struct form form = value->form;
    if (sized->ragged)
        form.shape[0] = sized->form.shape[0];
    if (spec->source->row->widens_arrays || (sized->ragged && !value->length) ||
        (form.type == sized->form.type && form.dimensions == sized->form.dimensions &&
         !memcmp(form.shape, sized->form.shape, sizeof form.shape)))
        return 0;
    return fail(err, EINVAL,
                "field \"%s\" is %s here, but %s for %s; with \"ragged\": true the first dimension "
                "may vary, and for more, take it as bytes",
                spec->config->fields[field].name, form_text(&value->form).text,
                form_text(&sized->form).text, spec->shape_origin);
}

size_t spec_mean_bytes(const struct stream_spec *spec)
{
    const struct source *source = spec->source;
    if (spec->in_trainers)
        return 0;
    return source->in_shard_order ? divide_up(spec->probed_bytes, spec->probed)
                                  : divide_up(source->total_bytes, source->samples);
}

int spec_check_shape(const struct stream_spec *spec, const struct view *view, int32_t width,
                     int32_t height, struct error *err)
{
    if (width == view->width && height == view->height)
        return 0;
    return fail(
        err, EINVAL,
        "field \"%s\" comes out %dx%d here, but %dx%d for %s; a batch needs one size, so add "
        "an operation that fixes it to \"augment\", such as center_crop or resize to "
        "[height, width]",
        spec->config->fields[view->field].name, width, height, view->width, view->height,
        spec->shape_origin);
}

/* Returns the offset of `bytes` more in a slot, of which `touched` count against the budget. */
static size_t reserve(struct stream_spec *spec, size_t bytes, size_t touched)
{
    size_t offset = spec->layout.slot_bytes;
    spec->layout.slot_bytes += round_up(bytes, COLUMN_ALIGNMENT);
    spec->slot_charge += round_up(touched, COLUMN_ALIGNMENT);
    return offset;
}

static size_t add_column(struct stream_spec *spec, size_t row_bytes)
{
    size_t bytes = row_bytes * spec->config->batch_size;
    size_t offset = reserve(spec, bytes, bytes);
    spec->columns[spec->column_count++] = (struct column){ offset, row_bytes };
    return offset;
}

static void lay_out_view(struct stream_spec *spec, struct view *view, struct wire_field *wire)
{
    uint32_t channels = spec->config->fields[view->field].channels;
    wire->kind = WIRE_IMAGE;
    wire->dimensions = 3;
    memcpy(wire->shape, (uint32_t[]){ (uint32_t)view->height, (uint32_t)view->width, channels },
           3 * sizeof channels);
    wire->places_offset = add_column(spec, sizeof(struct wire_place));
    view->bytes = (size_t)view->height * (size_t)view->width * channels;
    view->output_offset = spec->output_bytes;
    view->crop_offset = spec->crop_bytes;
    spec->output_bytes += round_up(view->bytes, COLUMN_ALIGNMENT);
    spec->crop_bytes +=
        (size_t)view->crop_width * (size_t)view->crop_height * channels + PIXEL_SLACK;
    wire->data_offset = add_column(spec, view->bytes);
}

/* A slot has room for far longer rows than were seen, but touches only what a batch needs. */
static void lay_out_packed(struct stream_spec *spec, unsigned field, struct wire_field *wire)
{
    struct sized_field *sized = &spec->sized[field];
    size_t rows = spec->config->batch_size, given = spec->config->fields[field].max_bytes;
    sized->capacity = given ? rows * round_up(MIN(given, MAX_SAMPLE_BYTES), 8)
                            : rows * sized->largest_bytes * PROBED_TO_LARGEST +
                                  spec->source->largest_bytes + SPARE_PACKED_BYTES;
    wire->kind = WIRE_PACKED;
    wire->places_offset = add_column(spec, sizeof(struct wire_place));
    wire->data_offset =
        reserve(spec, sized->capacity,
                MIN(sized->capacity, 2 * rows * divide_up(sized->total_bytes, spec->probed)));
}

static void lay_out_values(struct stream_spec *spec, unsigned index, struct wire_field *wire)
{
    const struct field_config *field = &spec->config->fields[index];
    struct form form = { .type = field->kind == FIELD_INT ? ELEMENT_INT64 : ELEMENT_FLOAT32 };
    if (field->kind == FIELD_TEXT || field->kind == FIELD_BYTES)
        form.type = field->kind == FIELD_TEXT ? ELEMENT_TEXT : ELEMENT_BYTES;
    else if (field_is_array(field))
        form = spec->sized[index].form;
    else if (*field->of)
        form = (struct form){ form.type, field->kind == FIELD_BOXES ? 2 : 1, { 0, 4 } };
    wire->type = spec->source->row->widens_arrays ? ELEMENT_INT64 : form.type;
    wire->dimensions = form.dimensions;
    size_t row_bytes = element_traits[wire->type].bytes;
    for (unsigned i = 0; i < form.dimensions; i++)
        row_bytes *= wire->shape[i] = form.shape[i];
    if (field_is_array(field) ? spec->sized[index].ragged : field_is_string(field)) {
        lay_out_packed(spec, index, wire);
        return;
    }
    wire->kind = WIRE_FIXED;
    wire->data_offset = add_column(spec, row_bytes);
}

static void lay_out(struct stream_spec *spec)
{
    const struct stream_config *config = spec->config;
    struct welcome_message *layout = &spec->layout;
    *layout = (struct welcome_message){ .type = MESSAGE_WELCOME,
                                        .version = PROTOCOL_VERSION,
                                        .flags = config->mode == MODE_EVAL ? WELCOME_EVAL : 0,
                                        .batch_size = config->batch_size,
                                        .field_count = config->field_count,
                                        .samples = spec->source->samples };
    layout->ids_offset = add_column(spec, sizeof(int64_t));
    layout->uses_offset = add_column(spec, sizeof(int64_t));
    struct view *view = spec->views;
    for (unsigned i = 0; i < config->field_count; i++) {
        struct wire_field *wire = &layout->fields[i];
        memcpy(wire->name, config->fields[i].name, sizeof wire->name);
        if (config->fields[i].kind == FIELD_IMAGE)
            lay_out_view(spec, view++, wire);
        else
            lay_out_values(spec, i, wire);
    }
    layout->plan_offset = reserve(spec, config->batch_size * sizeof(struct echod_use), 0);
    layout->slot_bytes = round_up(layout->slot_bytes, PAGE_BYTES);
    spec->slot_charge = round_up(spec->slot_charge, PAGE_BYTES);
}

int spec_check_world(const struct stream_spec *spec, uint32_t world_size, struct error *err)
{
    const struct stream_config *config = spec->config;
    uint64_t needed = (uint64_t)config->batch_size * world_size;
    if (config->mode == MODE_EVAL || spec->in_trainers || !spec->source->samples ||
        spec->source->samples >= needed)
        return 0;
    return fail(
        err, EINVAL,
        "%.300s has %" PRIu64 " samples, but one step needs %" PRIu64 " (batch_size %u times "
        "world_size %u); lower batch_size or add data",
        spec->source->set.paths.count == 1 ? spec->source->set.paths.items[0] : "the source",
        spec->source->samples, needed, config->batch_size, world_size);
}

static int build(struct stream_spec *spec, const struct index_options *options, struct error *err)
{
    const struct stream_config *config = spec->config;
    spec->in_trainers = spec->source->row == &python_format;
    if (spec->in_trainers) {
        lay_out(spec);
        return 0;
    }
    TRY(source_index(spec->source, spec->config, options, err));
    TRY(fields_complete(spec->source, spec->config, err));
    find_views(spec);
    TRY(find_boxes(spec, err));
    TRY(spec_probe(spec, err));
    if (config->mode == MODE_TRAIN && !spec->source->samples && !config->epoch_steps)
        return fail(
            err, EINVAL,
            "epoch_steps: this source's samples can't be counted without reading it all, so say "
            "how many steps make an epoch, such as samples // (batch_size * world_size)");
    TRY(spec_check_world(spec, 1, err));
    lay_out(spec);
    if (spec->view_count && spec->source->samples)
        spec->landmark_table = landmark_table_new(spec->source->samples);
    return 0;
}

int spec_new(struct stream_config *config, struct source *source,
             const struct index_options *options, struct stream_spec **out, struct error *err)
{
    struct stream_spec *spec = calloc(1, sizeof *spec);
    if (!spec) {
        stream_config_free(config);
        source_free(source);
        return fail_memory(err);
    }
    spec->config = config;
    spec->source = source;
    int result = build(spec, options, err);
    if (result < 0)
        spec_free(spec);
    else
        *out = spec;
    return result;
}

void spec_free(struct stream_spec *spec)
{
    if (!spec)
        return;
    stream_config_free(spec->config);
    source_free(spec->source);
    landmark_table_free(spec->landmark_table);
    free(spec);
}

enum echo_point spec_point(const struct stream_spec *spec, enum echo_point point)
{
    if (point == AFTER_BATCH || (point == AFTER_CROP && !spec->has_crop_point))
        return AFTER_AUGMENT;
    return point;
}
