#include <string.h>

#include "base/copy.h"
#include "daemon/turn.h"

/* Charges the time since the previous charge. */
static int64_t charge(struct turn *turn, enum work_kind kind)
{
    int64_t now = now_ns(), spent = now - turn->clock;
    turn->render->work.ns[kind] += spent;
    turn->render->work.count[kind]++;
    turn->clock = now;
    return spent;
}

struct store_block *turn_try_to_keep(struct turn *turn, size_t bytes)
{
    struct store_block *block = store_allocate(turn->render->store, bytes);
    turn->kept->lacked_room |= !block;
    return block;
}

static const struct field_config *field_of(const struct turn *turn, const struct view *view)
{
    return &turn->pipeline->config->fields[view->field];
}

static int load_boxes(struct turn *turn, const struct view *view)
{
    const struct value *value = &turn->values[view->boxes];
    const uint32_t *size = turn->values[view->field].form.shape;
    struct boxes *boxes = &turn->renderer->boxes;
    double across = value->relative ? size[1] : 1, down = value->relative ? size[0] : 1;
    boxes->count = value->form.shape[0];
    boxes->all = scratch_get(&turn->renderer->box_memory, (boxes->count + 1) * sizeof *boxes->all);
    if (!boxes->all)
        return fail_memory(turn->err);
    for (uint32_t i = 0; i < boxes->count; i++) {
        double sides[4];
        memcpy(sides, value->bytes + i * sizeof sides, sizeof sides);
        boxes->all[i] = (struct box){ sides[0] * across, sides[1] * down, sides[2] * across,
                                      sides[3] * down, i };
    }
    boxes_clip(boxes, (int32_t)size[1], (int32_t)size[0]);
    return 0;
}

int turn_draw(struct turn *turn, const struct view *view, enum part part, unsigned use,
              const struct image_info *info)
{
    const struct stream_config *config = turn->pipeline->config;
    const struct field_config *field = field_of(turn, view);
    struct recipe *recipe = &turn->renderer->recipe;
    struct boxes *boxes = view->boxes < 0 ? NULL : &turn->renderer->boxes;
    struct image_info input = { .width = view->crop_width, .height = view->crop_height };
    if (part != FROM_CROP && view->boxes >= 0) {
        const uint32_t *size = turn->values[view->field].form.shape;
        input = (struct image_info){ .width = (int32_t)size[1], .height = (int32_t)size[0] };
    } else if (part != FROM_CROP && info) {
        input = *info;
    }
    if (view->boxes >= 0)
        TRY(part == FROM_CROP ? turn_draw(turn, view, UP_TO_CROP, 0, NULL)
                              : load_boxes(turn, view));
    struct pass_sample planned = turn->render->planned;
    /* Every loop of an evaluation is the same. */
    uint64_t key = recipe_key((uint64_t)config->seed, config->mode == MODE_EVAL ? 0 : planned.pass,
                              planned.sample, use, field->name);
    unsigned end = part == UP_TO_CROP ? view->cut : field->augment.count;
    TRY(recipe_draw(recipe, &field->augment, part == FROM_CROP ? view->cut : 0, end, input.width,
                    input.height, boxes, key, turn->err));
    if (end < field->augment.count)
        return 0;
    return pipeline_check_shape(turn->pipeline, view, recipe->width, recipe->height, turn->err);
}

static int augment(struct turn *turn, const struct view *view, enum part part, unsigned use,
                   uint8_t *out)
{
    struct pixels in;
    if (part == FROM_CROP) {
        TRY(turn_draw(turn, view, part, use, NULL));
        in = pixels_packed(turn->crops + view->crop_offset,
                           (struct region){ 0, 0, view->crop_width, view->crop_height },
                           field_of(turn, view)->channels);
    } else {
        TRY(turn_draw(turn, view, part, use, &turn->decoded[view->decode].info));
        in = turn->decoded[view->decode].pixels;
    }
    struct renderer *renderer = turn->renderer;
    return augment_run(&renderer->augmenter, &renderer->recipe, &in, out) < 0
               ? fail_memory(turn->err)
               : 0;
}

static int open_image(struct turn *turn, unsigned decode, struct image_info *info)
{
    unsigned field = turn->pipeline->decoded_fields[decode];
    const struct value *value = &turn->values[field];
    return image_open(turn->renderer->decoder, value->bytes, value->length,
                      turn->pipeline->config->fields[field].exif, info, turn->err);
}

/* The cost of a decode for all its crops, and for just the first of each view. */
struct decode_cost {
    double all, first;
};

/* Opens one image, and finds the region that the outputs and crops in `need` take from it. */
static int plan_decode(struct turn *turn, unsigned decode, const struct wish *need,
                       struct decoded *decoded, struct decode_cost *cost)
{
    const struct pipeline *pipeline = turn->pipeline;
    const struct recipe *recipe = &turn->renderer->recipe;
    struct region all = { 0 }, first = { 0 };
    TRY(open_image(turn, decode, &decoded->info));
    for (const struct view *view = pipeline->views; view < pipeline->views + pipeline->view_count;
         view++) {
        if (view->decode != decode)
            continue;
        if (need->crops) {
            TRY(turn_draw(turn, view, UP_TO_CROP, 0, &decoded->info));
            all = region_union(all, recipe->input);
            first = region_union(first, recipe->input);
        }
        for (uint64_t left = need->outputs; left; left &= left - 1) {
            TRY(turn_draw(turn, view, WHOLE, (unsigned)__builtin_ctzll(left), &decoded->info));
            all = region_union(all, recipe->input);
            if (left == need->outputs)
                first = region_union(first, recipe->input);
        }
    }
    decoded->pixels =
        pixels_packed(NULL, image_decodable(&decoded->info, all),
                      pipeline->config->fields[pipeline->decoded_fields[decode]].channels);
    cost->all += image_decode_cost(&decoded->info, all);
    cost->first += image_decode_cost(&decoded->info, first);
    return 0;
}

static size_t padded_bytes(const struct pixels *pixels)
{
    return region_bytes(pixels->region, pixels->channels) + PIXEL_SLACK;
}

/* Pixels go to the store if they are smaller than the echoes that would be made from them. */
static uint8_t *place_pixels(struct turn *turn, const struct wish *need, uint64_t later,
                             size_t bytes)
{
    struct kept *kept = turn->kept;
    store_block_release(&kept->pixels);
    if (bytes < (size_t)__builtin_popcountll(later & ~use_bit(0)) * turn->pipeline->output_bytes)
        kept->pixels = turn_try_to_keep(turn, bytes);
    kept->pixels_cover = kept->pixels ? need->outputs : 0;
    kept->pixels_cover_crops = kept->pixels && need->crops;
    return kept->pixels ? kept->pixels->data : scratch_get(&turn->renderer->pixels, bytes);
}

static int decode_images(struct turn *turn, const struct wish *now)
{
    const struct pipeline *pipeline = turn->pipeline;
    struct render *render = turn->render;
    struct wish need = {
        .outputs = (now->outputs | render->wish.ready) & ~turn->kept->has_output,
        .crops = (now->crops || render->wish.crops) && !turn->kept->crops,
    };
    if (!pipeline->view_count || wish_is_empty(&need))
        return 0;

    struct decoded planned[MAX_FIELDS];
    struct decode_cost cost = { 0 };
    size_t header_bytes = pipeline->decode_count * sizeof planned[0], bytes = header_bytes;
    for (unsigned i = 0; i < pipeline->decode_count; i++) {
        TRY(plan_decode(turn, i, &need, &planned[i], &cost));
        bytes += padded_bytes(&planned[i].pixels);
    }
    uint8_t *memory = place_pixels(turn, &need, need.outputs & ~now->outputs, bytes);
    if (!memory)
        return fail_memory(turn->err);
    uint8_t *next = memory + header_bytes;
    for (unsigned i = 0; i < pipeline->decode_count; i++) {
        planned[i].pixels.data = next;
        next += padded_bytes(&planned[i].pixels);
        if (pipeline->decode_count > 1)
            TRY(open_image(turn, i, &planned[i].info));
        struct landmarks_use marks = { pipeline->atlas, render->sample };
        TRY(image_decode(turn->renderer->decoder, &planned[i].pixels,
                         marks.atlas && !i ? &marks : NULL, turn->err));
    }
    turn->decoded = memcpy(memory, planned, header_bytes);

    render->work.single_decode_ns += (double)charge(turn, WORK_DECODE) * cost.first / cost.all;
    if (need.outputs & (need.outputs - 1)) {
        render->work.union_ratios += cost.all / cost.first;
        render->work.union_decodes++;
    }
    return 0;
}

static int parse_and_decode(struct turn *turn, const struct wish *now)
{
    struct render *render = turn->render;
    const struct pipeline *pipeline = turn->pipeline;
    struct sample *sample = &turn->renderer->sample;
    struct raw_sample raw = render->raw;
    raw.bytes = raw.bytes ? raw.bytes : render->kept.encoded->data;
    render->decoded = true;
    TRY(sample_open(sample, pipeline->source, raw, turn->err));
    TRY(sample_find_fields(sample, pipeline->config, turn->err));
    turn->values = sample->values;
    for (unsigned i = 0; i < pipeline->config->field_count; i++)
        render->numbers[i] = sample->values[i].number;
    for (const struct view *view = pipeline->views; view < pipeline->views + pipeline->view_count;
         view++) {
        struct image_info info;
        if (view->boxes < 0)
            continue;
        TRY(open_image(turn, view->decode, &info));
        sample->values[view->field].form.shape[0] = (uint32_t)info.height;
        sample->values[view->field].form.shape[1] = (uint32_t)info.width;
    }
    turn->kept->parsed = true;
    return decode_images(turn, now);
}

static int make_crops(struct turn *turn)
{
    const struct pipeline *pipeline = turn->pipeline;
    struct store_block *block = NULL;
    if (turn->render->wish.crops)
        block = turn->kept->crops = turn_try_to_keep(turn, pipeline->crop_bytes);
    turn->crops = block ? block->data : scratch_get(&turn->renderer->crops, pipeline->crop_bytes);
    if (!turn->crops)
        return fail_memory(turn->err);
    for (unsigned i = 0; i < pipeline->view_count; i++)
        TRY(augment(turn, &pipeline->views[i], UP_TO_CROP, 0,
                    turn->crops + pipeline->views[i].crop_offset));
    charge(turn, WORK_AUGMENT);
    return 0;
}

static uint8_t *place_in_slot(const struct turn *turn, const struct render_row *row,
                              const struct view *view)
{
    return row->slot->memory + turn->pipeline->layout.fields[view->field].data_offset +
           row->index * view->bytes;
}

/* Augments into the row's slot, or without a row into `output`. */
static int make_output(struct turn *turn, unsigned use, bool from_crops,
                       const struct render_row *row, uint8_t *output)
{
    from_crops |= use == 0 && turn->crops;
    for (unsigned i = 0; i < turn->pipeline->view_count; i++) {
        const struct view *view = &turn->pipeline->views[i];
        TRY(augment(turn, view, from_crops ? FROM_CROP : WHOLE, use,
                    row ? place_in_slot(turn, row, view) : output + view->output_offset));
    }
    charge(turn, from_crops ? WORK_FINISH : WORK_AUGMENT);
    return 0;
}

/* Succeeds without the output if the store has no room. */
static int keep_output(struct turn *turn, unsigned use)
{
    if (turn->kept->has_output & use_bit(use))
        return 0;
    struct store_block *block = turn_try_to_keep(turn, turn->pipeline->output_bytes);
    if (block && kept_add_output(turn->kept, use, block))
        return make_output(turn, use, false, NULL, block->data);
    store_block_release(&block);
    return 0;
}

/* `wanted_again` holds the outputs that are worth a place in the store. */
static int write_images(struct turn *turn, struct render_row *row, uint64_t wanted_again)
{
    const struct pipeline *pipeline = turn->pipeline;
    bool from_crops = row_is_from_crops(row);
    bool in_place = row->direct && row->point == AFTER_AUGMENT;
    unsigned use = row_output(row);
    if (!from_crops && (in_place || (wanted_again & use_bit(use))))
        TRY(keep_output(turn, use));
    struct store_block *block =
        !from_crops && (turn->kept->has_output & use_bit(use)) ? turn->kept->outputs[use] : NULL;
    if (!block)
        TRY(make_output(turn, use, from_crops, row, NULL));
    else if (row->direct)
        row->pinned = store_block_share(block);

    for (const struct view *view = pipeline->views; view < pipeline->views + pipeline->view_count;
         view++) {
        struct wire_place place = { 0 };
        if (block && row->direct) {
            place.offset = (size_t)(block->data - block->segment->memory) + view->output_offset;
            place.segment = block->segment->id;
        } else if (block) {
            copy_out(place_in_slot(turn, row, view), block->data + view->output_offset,
                     view->bytes);
        }
        if (row->direct)
            turn_set_place(turn, row, view->field, place);
    }
    if (block && !row->direct)
        charge(turn, WORK_COPY);
    return 0;
}

struct wish render_rows_wish(const struct list *rows)
{
    struct wish wish = { 0 };
    LIST_EACH (const struct render_row, row, rows, link)
        wish_add(&wish, use_bit(row->use), row->point);
    return wish;
}

/* The outputs that a later use wishes for, or that several of these rows share. */
static uint64_t outputs_wanted_again(const struct render *render)
{
    uint64_t seen = 0, again = render->wish.outputs;
    LIST_EACH (const struct render_row, row, &render->rows, link) {
        struct wish own = { 0 };
        wish_add(&own, use_bit(row->use), row->point);
        again |= seen & own.outputs;
        seen |= own.outputs;
    }
    return again;
}

/* What the store has no room for is left out. Then the bytes are the smallest thing to keep. */
static int keep_for_later(struct turn *turn)
{
    struct render *render = turn->render;
    struct kept *kept = turn->kept;
    if (turn->pipeline->has_strings && !kept->strings && !wish_is_empty(&render->wish))
        turn_keep_values(turn);
    /* Output 0 is made now even where there are pixels, as its echoes must cost only a copy. */
    uint64_t unmade = render->wish.ready & ~(kept->pixels_cover & ~use_bit(0));
    for (; unmade && turn->pipeline->view_count; unmade &= unmade - 1) {
        unsigned use = (unsigned)__builtin_ctzll(unmade);
        TRY(keep_output(turn, use));
        if (!(kept->has_output & use_bit(use)))
            break;
    }
    /* An item keeps a sequential source's bytes itself. */
    if (!kept->encoded && !turn->pipeline->source->sequential &&
        !kept_covers(kept, turn->pipeline, &render->wish)) {
        kept->encoded = turn_try_to_keep(turn, render->raw.length);
        if (kept->encoded)
            memcpy(kept->encoded->data, render->raw.bytes, render->raw.length);
    }
    return 0;
}

static int render_rows(struct turn *turn)
{
    struct render *render = turn->render;
    const struct pipeline *pipeline = turn->pipeline;
    struct kept *kept = turn->kept;
    struct wish now = render_rows_wish(&render->rows);
    turn->decoded = kept->pixels ? (const struct decoded *)kept->pixels->data : NULL;
    turn->crops = kept->crops ? kept->crops->data : NULL;
    if (!kept_covers(kept, pipeline, &now))
        TRY(parse_and_decode(turn, &now));
    else if (kept->strings)
        turn->values = (const struct value *)kept->strings->data;
    if (!turn->crops && (now.crops || (render->decoded && render->wish.crops)))
        TRY(make_crops(turn));

    uint64_t wanted_again = outputs_wanted_again(render);
    LIST_EACH (struct render_row, row, &render->rows, link) {
        if (pipeline->view_count)
            TRY(write_images(turn, row, wanted_again));
        TRY(turn_write_values(turn, row));
    }
    if (!pipeline->view_count && render->decoded)
        render->work.single_decode_ns += (double)charge(turn, WORK_DECODE);
    else if (!pipeline->view_count)
        charge(turn, WORK_COPY);
    return render->decoded ? keep_for_later(turn) : 0;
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
    struct turn turn = { .renderer = renderer,
                         .render = render,
                         .pipeline = render->pipeline,
                         .kept = &render->kept,
                         .err = &err,
                         .clock = now_ns() };
    render->decoded = false;
    render->work = (struct work){ 0 };
    render->result = render_rows(&turn);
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
