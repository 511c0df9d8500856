#include "io/source/splitter.h"

#include "base/text.h"
#include "io/format/shard.h"
#include "io/format/tfrecord.h"

bool record_extend(struct record **record, size_t more_bytes)
{
    size_t length = (*record ? (*record)->length : 0) + more_bytes;
    struct record *longer = realloc(*record, sizeof *longer + length);
    if (!longer)
        return false;
    *longer = (struct record){ .references = 1, .length = length };
    *record = longer;
    return true;
}

struct record *record_share(struct record *record)
{
    atomic_fetch_add_explicit(&record->references, 1, memory_order_relaxed);
    return record;
}

void record_release(struct record **record)
{
    if (*record && !--(*record)->references)
        free(*record);
    *record = NULL;
}

int splitter_open(struct splitter *splitter, const struct source *source,
                  const struct input_context *context, uint32_t file, struct error *err)
{
    *splitter = (struct splitter){ .source = source, .file = file };
    if (shard_open(&splitter->window, context, file, err) < 0 ||
        shard_check_start(&splitter->window, source->format, err) < 0)
        return fileset_blame(&source->set, file, err);
    return 0;
}

static int append(struct splitter *splitter, uint64_t offset, size_t length, struct record **out,
                  struct error *err)
{
    if (!out)
        return 0;
    if (!record_extend(out, length))
        return fail_memory(err);
    return window_copy(&splitter->window, offset, length, (*out)->bytes + (*out)->length - length,
                       err);
}

static int next_tfrecord(struct splitter *splitter, struct record **out, struct error *err)
{
    uint32_t length;
    int found = tfrecord_at(&splitter->window, splitter->offset, &length, err);
    if (found <= 0)
        return found;
    TRY(append(splitter, splitter->offset, length, out, err));
    splitter->offset += length;
    return 1;
}

static int next_run_of_members(struct splitter *splitter, struct record **out, struct error *err)
{
    struct member_walk *walk = &splitter->walk;
    const struct tar_member *member = &walk->member;
    for (uint64_t length = 0;; splitter->member_waits = false) {
        int found = splitter->member_waits ? 1
                    : splitter->ended      ? 0
                                           : member_walk_next(walk, &splitter->window, err);
        TRY(found);
        splitter->ended = !found;
        splitter->member_waits = found;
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
        TRY(append(splitter, member->start, member->end - member->start, out, err));
    }
}

int splitter_next(struct splitter *splitter, struct record **out, struct error *err)
{
    if (out)
        *out = NULL;
    int found = (splitter->source->format == FORMAT_TFRECORD ? next_tfrecord : next_run_of_members)(
        splitter, out, err);
    if (found < 0 && out)
        record_release(out);
    if (found <= 0)
        return found ? fileset_blame(&splitter->source->set, splitter->file, err) : 0;
    if (out) {
        (*out)->file = splitter->file;
        (*out)->number = splitter->records;
    }
    splitter->records++;
    return 1;
}

void splitter_close(struct splitter *splitter)
{
    window_close(&splitter->window);
    member_walk_free(&splitter->walk);
}
