#include "io/source/splitter.h"

int splitter_open(struct splitter *splitter, const struct source *source,
                  const struct input_context *context, uint32_t shard, struct error *err)
{
    const struct split *split = source->row->split;
    uint32_t file = source_shard_file(source, shard);
    *splitter = (struct splitter){
        .source = source, .shard = shard, .file = file, .state = calloc(1, split->state_bytes)
    };
    if (!splitter->state)
        return fail_memory(err);
    return split->open(splitter, context, err) < 0 ? fileset_blame(&source->set, file, err) : 0;
}

int splitter_next(struct splitter *splitter, struct record **out, struct error *err)
{
    if (out)
        *out = NULL;
    int found = splitter->source->row->split->next(splitter, out, err);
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
    if (splitter->state)
        splitter->source->row->split->close(splitter);
    free(splitter->state);
    notices_free(&splitter->notices);
}
