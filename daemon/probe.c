/* The first good sample sets the shapes of a stream's fields, and others are checked against it. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/pipeline.h"
#include "echo/augment/recipe.h"
#include "io/codec/image.h"
#include "io/walk.h"

enum { GOOD_PROBES = 32, GOOD_SEQUENTIAL_PROBES = 8, MAX_PROBES = 1024 };

static int probe_view(struct pipeline *pipeline, struct view *view, struct image_decoder *decoder,
                      const struct sample *sample, struct error *err)
{
    const struct field_config *field = &pipeline->config->fields[view->field];
    const struct value *value = &sample->values[view->field];
    struct image_info info;
    struct recipe recipe;
    TRY(image_open(decoder, value->bytes, value->length, field->exif, &info, err));
    TRY(recipe_draw(&recipe, &field->augment, 0, field->augment.count, info.width, info.height,
                    NULL, 0, err));
    if (pipeline->probed)
        return pipeline_check_shape(pipeline, view, recipe.width, recipe.height, err);
    view->width = recipe.width;
    view->height = recipe.height;
    TRY(recipe_draw(&recipe, &field->augment, 0, view->cut, info.width, info.height, NULL, 0, err));
    view->crop_width = recipe.width;
    view->crop_height = recipe.height;
    return 0;
}

static int probe_size(struct pipeline *pipeline, unsigned field, const struct value *value,
                      struct error *err)
{
    struct sized_field *sized = &pipeline->sized[field];
    sized->total_bytes += value->length;
    sized->largest_bytes = MAX(sized->largest_bytes, value->length);
    if (pipeline->config->fields[field].kind != FIELD_NPY)
        return 0;
    bool varies = pipeline->probed && value->form.shape[0] != sized->form.shape[0];
    /* An empty list may not say what it would hold. */
    if (!sized->typed)
        sized->form = value->form;
    sized->typed |= value->length > 0;
    sized->ragged |= sized->form.dimensions &&
                     (varies || !value->length || pipeline->config->fields[field].ragged);
    return pipeline_check_form(pipeline, field, value, err);
}

static int probe_fields(struct pipeline *pipeline, struct image_decoder *decoder,
                        struct sample *sample, struct error *err)
{
    TRY(sample_find_fields(sample, pipeline->config, err));
    for (unsigned i = 0; i < pipeline->view_count; i++)
        TRY(probe_view(pipeline, &pipeline->views[i], decoder, sample, err));
    for (unsigned i = 0; i < pipeline->config->field_count; i++)
        TRY(probe_size(pipeline, i, &sample->values[i], err));
    if (!pipeline->probed++)
        snprintf(pipeline->shape_origin, sizeof pipeline->shape_origin, "%.255s",
                 *sample->key ? sample->key : sample->path);
    pipeline->probed_bytes += sample->raw.length;
    return 0;
}

static int probe_record(struct pipeline *pipeline, struct image_decoder *decoder,
                        const struct record *record, struct error *err)
{
    struct sample sample;
    int result = sample_open(&sample, pipeline->source, record_raw(record), err);
    if (result == 0)
        result = probe_fields(pipeline, decoder, &sample, err);
    if (result < 0)
        sample_blame(&sample, err);
    sample_release(&sample);
    return result;
}

static int probe_records(struct pipeline *pipeline, struct image_decoder *decoder,
                         struct walk *walk, struct error *err)
{
    struct error first_bad = { 0 };
    while (pipeline->probed <
           (pipeline->source->sequential ? GOOD_SEQUENTIAL_PROBES : GOOD_PROBES)) {
        struct record *record;
        int result = walk_next(walk, &record, err);
        TRY(result);
        if (!result)
            break;
        result = probe_record(pipeline, decoder, record, err);
        record_release(&record);
        if (result != -EBADMSG)
            TRY(result);
        else if (!first_bad.code)
            first_bad = *err;
    }
    if (!walk->count)
        return fail(err, ENOENT, "%s: the source is empty; pack it again",
                    pipeline->source->paths.items[0]);
    return pipeline->probed
               ? 0
               : fail(err, EBADMSG,
                      "most samples are bad (all %" PRIu64 " that were tried); the first: %s",
                      walk->count, first_bad.message);
}

int pipeline_probe(struct pipeline *pipeline, struct error *err)
{
    struct image_decoder *decoder = image_decoder_new(ISA_SCALAR);
    struct walk walk = { .source = pipeline->source, .tour = MAX_PROBES };
    int result = decoder ? probe_records(pipeline, decoder, &walk, err) : fail_memory(err);
    walk_end(&walk);
    image_decoder_free(decoder);
    return result;
}
