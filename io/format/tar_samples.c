#include "io/format/tar_samples.h"

#include "base/invariant.h"
#include "base/text.h"
#include "io/format/members.h"
#include "io/format/shard.h"

_Static_assert((int)PIECE_BLOCK == TAR_BLOCK, "pieces are counted in tar blocks");

/* Runs of members that lie apart from their sample's first run, in the order of the file. */
struct strays {
    struct stray {
        uint64_t sample, start, end;
    } * all;
    size_t count, capacity;

    /* The latest run of them with one key. */
    size_t run_start;
    uint32_t signature_before, run_signature;
};

static int check_start(struct window *window, struct error *err)
{
    const uint8_t *start;
    ssize_t got = window_fetch(window, 0, TAR_BLOCK, &start, err);
    TRY((int)got);
    return got == TAR_BLOCK && (!start[0] || tar_is_header(start))
               ? 0
               : shard_refuse_start((size_t)got, "tar archive", err);
}

static int add_member(const struct member_walk *walk, struct shard_index *index,
                      struct strays *strays, struct error *err)
{
    const struct tar_member *member = &walk->member;
    struct index_entry fresh = { .offset = member->start };
    if (walk->reclaims) {
        ASSERT(strays->all && strays->run_start < strays->count);
        const struct stray *first = &strays->all[strays->run_start];
        index->entries[first->sample].signature = strays->signature_before;
        fresh = (struct index_entry){ .offset = first->start, .signature = strays->run_signature };
        strays->count = strays->run_start;
    }
    if (walk->sample == index->count)
        TRY(shard_add_entry(index, fresh, err));
    struct index_entry *entry = &index->entries[walk->sample];
    if (member->end - (walk->apart ? member->start : entry->offset) > MAX_SAMPLE_BYTES)
        return fail(err, EFBIG, "the sample %s is larger than the limit of %s; remove it",
                    member->name, text_size(MAX_SAMPLE_BYTES).text);
    if (walk->apart && walk->begins_run) {
        strays->run_start = strays->count;
        strays->signature_before = entry->signature;
        strays->run_signature = 0;
    }
    if (walk->apart)
        strays->run_signature =
            member_sign(strays->run_signature, member->name, walk->extension, member->size);
    entry->signature = member_sign(entry->signature, member->name, walk->extension, member->size);
    if (!walk->apart) {
        entry->length = (uint32_t)(member->end - entry->offset);
        return 0;
    }
    if (!ARRAY_RESERVE(strays->all, strays->capacity, strays->count + 1))
        return fail_memory(err);
    strays->all[strays->count++] = (struct stray){ walk->sample, member->start, member->end };
    return 0;
}

static int scan_members(struct member_walk *walk, struct window *window, struct shard_index *index,
                        struct strays *strays, struct error *err)
{
    int found;
    while ((found = member_walk_next(walk, window, err)) > 0)
        TRY(add_member(walk, index, strays, err));
    return found;
}

static int compare_strays(const void *left, const void *right)
{
    const struct stray *a = left, *b = right;
    if (a->sample != b->sample)
        return a->sample < b->sample ? -1 : 1;
    return (a->start > b->start) - (a->start < b->start);
}

static void add_piece(struct shard_index *index, uint64_t start, uint64_t length)
{
    index->pieces[index->piece_count++] =
        (struct index_piece){ start / TAR_BLOCK & 0xffffffffff, length / TAR_BLOCK & 0xffffff };
}

static int regroup(struct shard_index *index, struct strays *strays, struct error *err)
{
    qsort(strays->all, strays->count, sizeof *strays->all, compare_strays);
    index->pieces = calloc(2 * strays->count, sizeof *index->pieces);
    if (!index->pieces)
        return fail_memory(err);
    for (const struct stray *stray = strays->all; stray < strays->all + strays->count; stray++) {
        struct index_entry *entry = &index->entries[stray->sample];
        if (!(entry->offset & SCATTERED)) {
            add_piece(index, entry->offset, entry->length);
            entry->offset = SCATTERED | (index->piece_count - 1);
        }
        if (entry->length + (stray->end - stray->start) > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "a sample is larger than the limit of %s; remove it",
                        text_size(MAX_SAMPLE_BYTES).text);
        add_piece(index, stray->start, stray->end - stray->start);
        entry->length += (uint32_t)(stray->end - stray->start);
    }
    return 0;
}

int tar_samples_scan(struct window *window, struct shard_index *index, struct error *err)
{
    TRY(check_start(window, err));
    struct member_walk walk = { .notices = &index->notices };
    struct strays strays = { 0 };
    int result = scan_members(&walk, window, index, &strays, err);
    if (result == 0 && strays.count)
        result = regroup(index, &strays, err);
    member_walk_free(&walk);
    free(strays.all);
    return result;
}

struct splitting {
    struct window window;
    struct member_walk walk;
    bool member_waits, ended;
};

static int open_shard(struct splitter *splitter, const struct input_context *context,
                      struct error *err)
{
    struct splitting *state = splitter->state;
    state->walk.notices = &splitter->notices;
    TRY(shard_open(&state->window, context, splitter->file, err));
    return check_start(&state->window, err);
}

static int next_run_of_members(struct splitter *splitter, struct record **out, struct error *err)
{
    struct splitting *state = splitter->state;
    struct member_walk *walk = &state->walk;
    const struct tar_member *member = &walk->member;
    for (uint64_t length = 0;; state->member_waits = false) {
        int found = state->member_waits ? 1
                    : state->ended      ? 0
                                        : member_walk_next(walk, &state->window, err);
        TRY(found);
        state->ended = !found;
        state->member_waits = found;
        if (found && walk->apart)
            return fail(
                err, EBADMSG,
                "the members of the sample %s lie apart, and only a local, plain tar file under "
                "\"order\": \"global\" can be regrouped; repack it with `tar --sort=name`",
                member->name);
        if (!found || walk->sample != splitter->records)
            return length > 0;
        length += member->end - member->start;
        if (length > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "the sample %s is larger than the limit of %s; remove it",
                        member->name, text_size(MAX_SAMPLE_BYTES).text);
        TRY(shard_append(&state->window, member->start, member->end - member->start, out, err));
    }
}

static void close_shard(struct splitter *splitter)
{
    struct splitting *state = splitter->state;
    window_close(&state->window);
    member_walk_free(&state->walk);
}

const struct split tar_samples_split = { sizeof(struct splitting), open_shard, next_run_of_members,
                                         close_shard };
