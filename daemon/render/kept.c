#include "daemon/render/kept.h"

#include "base/invariant.h"

void needs_add(struct needs *needs, uint64_t uses, enum echo_point point)
{
    uint64_t outputs = uses;
    if (point == AFTER_CROP) {
        needs->crops |= uses > 1;
        outputs = uses & 1;
    } else if (point == AFTER_AUGMENT) {
        outputs = uses != 0;
    }
    needs->outputs |= outputs;
    if (point != AFTER_READ)
        needs->ready |= outputs;
}

bool kept_covers(const struct kept *kept, const struct stream_spec *spec, const struct needs *needs)
{
    if (needs_is_empty(needs))
        return true;
    if (!kept->parsed || (spec->has_strings && !kept->strings))
        return false;
    uint64_t reachable = kept->has_output | kept->pixels_cover | (kept->crops != NULL);
    bool has_crops = kept->crops || kept->pixels_cover_crops;
    return !spec->view_count || (!(needs->outputs & ~reachable) && (!needs->crops || has_crops));
}

bool kept_add_output(struct kept *kept, unsigned use, struct store_block *block)
{
    ASSERT(block && use < MAX_FACTOR && !(kept->has_output & use_bit(use)));
    if (use >= kept->output_capacity) {
        size_t capacity = round_up(use + 1, 4);
        struct store_block **outputs =
            reallocarray(kept->outputs, capacity, sizeof(struct store_block *));
        if (!outputs)
            return false;
        kept->outputs = outputs;
        kept->output_capacity = (uint8_t)capacity;
    }
    kept->outputs[use] = block;
    kept->has_output |= use_bit(use);
    return true;
}

static void release_unless(struct kept *kept, struct store_block **block, bool wanted)
{
    if (*block && (!wanted || (*block)->segment->closing)) {
        kept->lacked_room |= wanted;
        store_block_release(block);
    }
}

void kept_trim(struct kept *kept, const struct stream_spec *spec, const struct needs *needs)
{
    for (uint64_t left = kept->has_output; left; left &= left - 1) {
        unsigned use = (unsigned)__builtin_ctzll(left);
        release_unless(kept, &kept->outputs[use], needs->outputs & use_bit(use));
        if (!kept->outputs[use])
            kept->has_output &= ~use_bit(use);
    }
    uint64_t unmade = needs->outputs & ~kept->has_output;
    release_unless(kept, &kept->strings, !needs_is_empty(needs));
    release_unless(kept, &kept->crops, needs->crops || (unmade & 1));
    release_unless(kept, &kept->pixels,
                   (unmade & kept->pixels_cover) ||
                       (needs->crops && !kept->crops && kept->pixels_cover_crops));
    if (!kept->pixels) {
        kept->pixels_cover = 0;
        kept->pixels_cover_crops = false;
    }
    release_unless(kept, &kept->encoded, !kept_covers(kept, spec, needs));
}

void kept_check(const struct kept *kept)
{
    ASSERT(kept->pixels || (!kept->pixels_cover && !kept->pixels_cover_crops));
    ASSERT(kept->parsed || (!kept->strings && !kept->pixels && !kept->crops && !kept->has_output));
    for (uint64_t left = kept->has_output; left; left &= left - 1) {
        unsigned use = (unsigned)__builtin_ctzll(left);
        ASSERT(use < kept->output_capacity && kept->outputs[use]);
    }
}

void kept_clear(struct kept *kept)
{
    kept_trim(kept, NULL, &(struct needs){ 0 });
    free(kept->outputs);
    *kept = (struct kept){ 0 };
}
