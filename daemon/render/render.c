#include <string.h>

#include "base/copy.h"
#include "daemon/render/rendering.h"

/* Charges the time since the previous charge. */
static int64_t charge(struct rendering *rendering, enum work_kind kind)
{
    int64_t now = now_ns(), spent = now - rendering->clock;
    rendering->render->work.ns[kind] += spent;
    rendering->render->work.count[kind]++;
    rendering->clock = now;
    return spent;
}

struct store_block *rendering_try_to_keep(struct rendering *rendering, size_t bytes)
{
    struct store_block *block = store_allocate(rendering->render->store, bytes);
    rendering->kept->lacked_room |= !block;
    return block;
}

static const struct field_config *field_of(const struct rendering *rendering,
                                           const struct view *view)
{
    return &rendering->spec->config->fields[view->field];
}

static int load_boxes(struct rendering *rendering, const struct view *view)
{
    const struct value *value = &rendering->values[view->boxes];
    const uint32_t *size = rendering->values[view->field].form.shape;
    struct boxes *boxes = &rendering->renderer->boxes;
    double across = value->relative ? size[1] : 1, down = value->relative ? size[0] : 1;
    boxes->count = value->form.shape[0];
    boxes->all =
        scratch_get(&rendering->renderer->box_memory, (boxes->count + 1) * sizeof *boxes->all);
    if (!boxes->all)
        return fail_memory(rendering->err);
    for (uint32_t i = 0; i < boxes->count; i++) {
        double sides[4];
        memcpy(sides, value->bytes + i * sizeof sides, sizeof sides);
        boxes->all[i] = (struct box){ sides[0] * across, sides[1] * down, sides[2] * across,
                                      sides[3] * down, i };
    }
    boxes_clip(boxes, (int32_t)size[1], (int32_t)size[0]);
    return 0;
}

int rendering_draw(struct rendering *rendering, const struct view *view, enum part part,
                   unsigned use, const struct image_info *info)
{
    const struct stream_config *config = rendering->spec->config;
    const struct field_config *field = field_of(rendering, view);
    struct recipe *recipe = &rendering->renderer->recipe;
    struct boxes *boxes = view->boxes < 0 ? NULL : &rendering->renderer->boxes;
    struct image_info input = { .width = view->crop_width, .height = view->crop_height };
    if (part != FROM_CROP && view->boxes >= 0) {
        const uint32_t *size = rendering->values[view->field].form.shape;
        input = (struct image_info){ .width = (int32_t)size[1], .height = (int32_t)size[0] };
    } else if (part != FROM_CROP && info) {
        input = *info;
    }
    if (view->boxes >= 0)
        TRY(part == FROM_CROP ? rendering_draw(rendering, view, UP_TO_CROP, 0, NULL)
                              : load_boxes(rendering, view));
    struct pass_sample planned = rendering->render->planned;
    /* Every loop of an evaluation is the same. */
    uint64_t key = recipe_key((uint64_t)config->seed, config->mode == MODE_EVAL ? 0 : planned.pass,
                              planned.sample, use, field->name);
    unsigned end = part == UP_TO_CROP ? view->cut : field->augment.count;
    TRY(recipe_draw(recipe, &field->augment, part == FROM_CROP ? view->cut : 0, end, input.width,
                    input.height, boxes, key, rendering->err));
    if (end < field->augment.count)
        return 0;
    return spec_check_shape(rendering->spec, view, recipe->width, recipe->height, rendering->err);
}

static int augment(struct rendering *rendering, const struct view *view, enum part part,
                   unsigned use, uint8_t *out)
{
    struct pixels in;
    if (part == FROM_CROP) {
        TRY(rendering_draw(rendering, view, part, use, NULL));
        in = pixels_packed(rendering->crops + view->crop_offset,
                           (struct region){ 0, 0, view->crop_width, view->crop_height },
                           field_of(rendering, view)->channels);
    } else {
        TRY(rendering_draw(rendering, view, part, use, &rendering->decoded[view->decode].info));
        in = rendering->decoded[view->decode].pixels;
    }
    struct renderer *renderer = rendering->renderer;
    return augment_run(&renderer->augmenter, &renderer->recipe, &in, out) < 0
               ? fail_memory(rendering->err)
               : 0;
}

static int open_image(struct rendering *rendering, unsigned decode, struct image_info *info)
{
    unsigned field = rendering->spec->decoded_fields[decode];
    const struct value *value = &rendering->values[field];
    return image_open(rendering->renderer->decoder, value->bytes, value->length,
                      rendering->spec->config->fields[field].exif, info, rendering->err);
}

/* The cost of a decode for all its crops, and for just the first of each view. */
struct decode_cost {
    double all, first;
};

/* Opens one image, and finds the region that the outputs and crops in `need` take from it. */
static int plan_decode(struct rendering *rendering, unsigned decode, const struct needs *need,
                       struct decoded *decoded, struct decode_cost *cost)
{
    const struct stream_spec *spec = rendering->spec;
    const struct recipe *recipe = &rendering->renderer->recipe;
    struct region all = { 0 }, first = { 0 };
    TRY(open_image(rendering, decode, &decoded->info));
    for (const struct view *view = spec->views; view < spec->views + spec->view_count; view++) {
        if (view->decode != decode)
            continue;
        if (need->crops) {
            TRY(rendering_draw(rendering, view, UP_TO_CROP, 0, &decoded->info));
            all = region_union(all, recipe->input);
            first = region_union(first, recipe->input);
        }
        for (uint64_t left = need->outputs; left; left &= left - 1) {
            TRY(rendering_draw(rendering, view, WHOLE, (unsigned)__builtin_ctzll(left),
                               &decoded->info));
            all = region_union(all, recipe->input);
            if (left == need->outputs)
                first = region_union(first, recipe->input);
        }
    }
    decoded->pixels = pixels_packed(NULL, image_decodable(&decoded->info, all),
                                    spec->config->fields[spec->decoded_fields[decode]].channels);
    cost->all += image_decode_cost(&decoded->info, all);
    cost->first += image_decode_cost(&decoded->info, first);
    return 0;
}

static size_t padded_bytes(const struct pixels *pixels)
{
    return region_bytes(pixels->region, pixels->channels) + PIXEL_SLACK;
}

/* Pixels go to the store if they are smaller than the echoes that would be made from them. */
static uint8_t *place_pixels(struct rendering *rendering, const struct needs *need, uint64_t later,
                             size_t bytes)
{
    struct kept *kept = rendering->kept;
    store_block_release(&kept->pixels);
    if (bytes < (size_t)__builtin_popcountll(later & ~use_bit(0)) * rendering->spec->output_bytes)
        kept->pixels = rendering_try_to_keep(rendering, bytes);
    kept->pixels_cover = kept->pixels ? need->outputs : 0;
    kept->pixels_cover_crops = kept->pixels && need->crops;
    return kept->pixels ? kept->pixels->data : scratch_get(&rendering->renderer->pixels, bytes);
}

static int decode_images(struct rendering *rendering, const struct needs *now)
{
    const struct stream_spec *spec = rendering->spec;
    struct render *render = rendering->render;
    struct needs need = {
        .outputs = (now->outputs | render->needs.ready) & ~rendering->kept->has_output,
        .crops = (now->crops || render->needs.crops) && !rendering->kept->crops,
    };
    if (!spec->view_count || needs_is_empty(&need))
        return 0;

    struct decoded planned[MAX_FIELDS];
    struct decode_cost cost = { 0 };
    size_t header_bytes = spec->decode_count * sizeof planned[0], bytes = header_bytes;
    for (unsigned i = 0; i < spec->decode_count; i++) {
        TRY(plan_decode(rendering, i, &need, &planned[i], &cost));
        bytes += padded_bytes(&planned[i].pixels);
    }
    uint8_t *memory = place_pixels(rendering, &need, need.outputs & ~now->outputs, bytes);
    if (!memory)
        return fail_memory(rendering->err);
    uint8_t *next = memory + header_bytes;
    for (unsigned i = 0; i < spec->decode_count; i++) {
        planned[i].pixels.data = next;
        next += padded_bytes(&planned[i].pixels);
        if (spec->decode_count > 1)
            TRY(open_image(rendering, i, &planned[i].info));
        struct landmarks_use marks = { spec->landmark_table, render->sample };
        TRY(image_decode(rendering->renderer->decoder, &planned[i].pixels,
                         marks.landmark_table && !i ? &marks : NULL, rendering->err));
    }
    rendering->decoded = memcpy(memory, planned, header_bytes);

    render->work.single_decode_ns += (double)charge(rendering, WORK_DECODE) * cost.first / cost.all;
    if (need.outputs & (need.outputs - 1)) {
        render->work.union_ratios += cost.all / cost.first;
        render->work.union_decodes++;
    }
    return 0;
}

static int parse_and_decode(struct rendering *rendering, const struct needs *now)
{
    struct render *render = rendering->render;
    const struct stream_spec *spec = rendering->spec;
    struct sample *sample = &rendering->renderer->sample;
    struct raw_sample raw = render->raw;
    raw.bytes = raw.bytes ? raw.bytes : render->kept.encoded->data;
    render->decoded = true;
    TRY(sample_open(sample, spec->source, raw, rendering->err));
    TRY(sample_find_fields(sample, spec->config, rendering->err));
    rendering->values = sample->values;
    for (unsigned i = 0; i < spec->config->field_count; i++)
        render->numbers[i] = sample->values[i].number;
    for (const struct view *view = spec->views; view < spec->views + spec->view_count; view++) {
        struct image_info info;
        if (view->boxes < 0)
            continue;
        TRY(open_image(rendering, view->decode, &info));
        sample->values[view->field].form.shape[0] = (uint32_t)info.height;
        sample->values[view->field].form.shape[1] = (uint32_t)info.width;
    }
    rendering->kept->parsed = true;
    return decode_images(rendering, now);
}

static int make_crops(struct rendering *rendering)
{
    const struct stream_spec *spec = rendering->spec;
    struct store_block *block = NULL;
    if (rendering->render->needs.crops)
        block = rendering->kept->crops = rendering_try_to_keep(rendering, spec->crop_bytes);
    rendering->crops =
        block ? block->data : scratch_get(&rendering->renderer->crops, spec->crop_bytes);
    if (!rendering->crops)
        return fail_memory(rendering->err);
    for (unsigned i = 0; i < spec->view_count; i++)
        TRY(augment(rendering, &spec->views[i], UP_TO_CROP, 0,
                    rendering->crops + spec->views[i].crop_offset));
    charge(rendering, WORK_AUGMENT);
    return 0;
}

static uint8_t *place_in_slot(const struct rendering *rendering, const struct render_row *row,
                              const struct view *view)
{
    return row->slot->memory + rendering->spec->layout.fields[view->field].data_offset +
           row->index * view->bytes;
}

/* Augments into the row's slot, or without a row into `output`. */
static int make_output(struct rendering *rendering, unsigned use, bool from_crops,
                       const struct render_row *row, uint8_t *output)
{
    from_crops |= use == 0 && rendering->crops;
    for (unsigned i = 0; i < rendering->spec->view_count; i++) {
        const struct view *view = &rendering->spec->views[i];
        TRY(augment(rendering, view, from_crops ? FROM_CROP : WHOLE, use,
                    row ? place_in_slot(rendering, row, view) : output + view->output_offset));
    }
    charge(rendering, from_crops ? WORK_FINISH : WORK_AUGMENT);
    return 0;
}

/* Succeeds without the output if the store has no room. */
static int keep_output(struct rendering *rendering, unsigned use)
{
    if (rendering->kept->has_output & use_bit(use))
        return 0;
    struct store_block *block = rendering_try_to_keep(rendering, rendering->spec->output_bytes);
    if (block && kept_add_output(rendering->kept, use, block))
        return make_output(rendering, use, false, NULL, block->data);
    store_block_release(&block);
    return 0;
}

/* `wanted_again` holds the outputs that are worth a place in the store. */
static int write_images(struct rendering *rendering, struct render_row *row, uint64_t wanted_again)
{
    const struct stream_spec *spec = rendering->spec;
    bool from_crops = row_is_from_crops(row);
    bool in_place = row->direct && row->point == AFTER_AUGMENT;
    unsigned use = row_output(row);
    if (!from_crops && (in_place || (wanted_again & use_bit(use))))
        TRY(keep_output(rendering, use));
    struct store_block *block = !from_crops && (rendering->kept->has_output & use_bit(use))
                                    ? rendering->kept->outputs[use]
                                    : NULL;
    if (!block)
        TRY(make_output(rendering, use, from_crops, row, NULL));
    else if (row->direct)
        row->pinned = store_block_share(block);

    for (const struct view *view = spec->views; view < spec->views + spec->view_count; view++) {
        struct wire_place place = { 0 };
        if (block && row->direct) {
            place.offset = (size_t)(block->data - block->segment->memory) + view->output_offset;
            place.segment = block->segment->id;
        } else if (block) {
            copy_out(place_in_slot(rendering, row, view), block->data + view->output_offset,
                     view->bytes);
        }
        if (row->direct)
            rendering_set_place(rendering, row, view->field, place);
    }
    if (block && !row->direct)
        charge(rendering, WORK_COPY);
    return 0;
}

struct needs render_rows_needs(const struct list *rows)
{
    struct needs needs = { 0 };
    LIST_EACH (const struct render_row, row, rows, link)
        needs_add(&needs, use_bit(row->use), row->point);
    return needs;
}

/* The outputs that a later use needs, or that several of these rows share. */
static uint64_t outputs_wanted_again(const struct render *render)
{
    uint64_t seen = 0, again = render->needs.outputs;
    LIST_EACH (const struct render_row, row, &render->rows, link) {
        struct needs own = { 0 };
        needs_add(&own, use_bit(row->use), row->point);
        again |= seen & own.outputs;
        seen |= own.outputs;
    }
    return again;
}

/* What the store has no room for is left out. Then the bytes are the smallest thing to keep. */
static int keep_for_later(struct rendering *rendering)
{
    struct render *render = rendering->render;
    struct kept *kept = rendering->kept;
    if (rendering->spec->has_strings && !kept->strings && !needs_is_empty(&render->needs))
        rendering_keep_values(rendering);
    /* Output 0 is made now even where there are pixels, as its echoes must cost only a copy. */
    uint64_t unmade = render->needs.ready & ~(kept->pixels_cover & ~use_bit(0));
    for (; unmade && rendering->spec->view_count; unmade &= unmade - 1) {
        unsigned use = (unsigned)__builtin_ctzll(unmade);
        TRY(keep_output(rendering, use));
        if (!(kept->has_output & use_bit(use)))
            break;
    }
    /* In shard order, a shared read keeps its bytes itself. */
    if (!kept->encoded && !rendering->spec->source->in_shard_order &&
        !kept_covers(kept, rendering->spec, &render->needs)) {
        kept->encoded = rendering_try_to_keep(rendering, render->raw.length);
        if (kept->encoded)
            memcpy(kept->encoded->data, render->raw.bytes, render->raw.length);
    }
    return 0;
}

static int render_rows(struct rendering *rendering)
{
    struct render *render = rendering->render;
    const struct stream_spec *spec = rendering->spec;
    struct kept *kept = rendering->kept;
    struct needs now = render_rows_needs(&render->rows);
    rendering->decoded = kept->pixels ? (const struct decoded *)kept->pixels->data : NULL;
    rendering->crops = kept->crops ? kept->crops->data : NULL;
    if (!kept_covers(kept, spec, &now))
        TRY(parse_and_decode(rendering, &now));
    else if (kept->strings)
        rendering->values = (const struct value *)kept->strings->data;
    if (!rendering->crops && (now.crops || (render->decoded && render->needs.crops)))
        TRY(make_crops(rendering));

    uint64_t wanted_again = outputs_wanted_again(render);
    LIST_EACH (struct render_row, row, &render->rows, link) {
        if (spec->view_count)
            TRY(write_images(rendering, row, wanted_again));
        TRY(rendering_write_values(rendering, row));
    }
    if (!spec->view_count && render->decoded)
        render->work.single_decode_ns += (double)charge(rendering, WORK_DECODE);
    else if (!spec->view_count)
        charge(rendering, WORK_COPY);
    return render->decoded ? keep_for_later(rendering) : 0;
}

static void trim_scratch(struct renderer *renderer, size_t keep_bytes)
{
    augmenter_trim(&renderer->augmenter, keep_bytes);
    scratch_trim(&renderer->pixels, keep_bytes);
    scratch_trim(&renderer->crops, keep_bytes);
    scratch_trim(&renderer->box_memory, keep_bytes);
    image_decoder_trim(renderer->decoder, keep_bytes);
}

void render_run(struct renderer *renderer, struct render *render)
{
    struct error err;
    struct rendering rendering = { .renderer = renderer,
                                   .render = render,
                                   .spec = render->spec,
                                   .kept = &render->kept,
                                   .err = &err,
                                   .clock = now_ns() };
    render->decoded = false;
    render->work = (struct work){ 0 };
    render->result = render_rows(&rendering);
    if (render->result < 0) {
        if (render->decoded)
            sample_blame(&renderer->sample, &err);
        render->failure = strdup(err.message);
    }
    if (render->decoded) {
        sample_release(&renderer->sample);
        trim_scratch(renderer, renderer->keep_bytes);
    }
}

struct renderer *renderer_new(enum isa isa, size_t keep_bytes)
{
    struct renderer *renderer = calloc(1, sizeof *renderer);
    if (!renderer)
        return NULL;
    renderer->augmenter.resizer.isa = isa;
    renderer->keep_bytes = keep_bytes;
    renderer->decoder = image_decoder_new(isa);
    if (!renderer->decoder) {
        free(renderer);
        return NULL;
    }
    return renderer;
}

void renderer_free(struct renderer *renderer)
{
    if (!renderer)
        return;
    trim_scratch(renderer, 0);
    image_decoder_free(renderer->decoder);
    free(renderer);
}
