#include "io/source/python.h"

#include <string.h>

#include "base/location.h"
#include "base/random.h"
#include "base/text.h"

#define MAX_SAMPLES (UINT64_C(1) << 44)

static int refuse_to_index(struct source *source, struct stream_config *config,
                           const struct index_options *options, struct error *err)
{
    (void)config;
    (void)options;
    return fail(err, EINVAL, "%s: only the program that has a Python data set can read it",
                source->set.paths.items[0]);
}

const struct format python_format = { .index = refuse_to_index };

bool python_is_source(const struct stream_config *config)
{
    return config->source.count && text_begins(config->source.items[0], PYTHON_SCHEME);
}

int python_list(struct source *source, const struct stream_config *config, struct error *err)
{
    const char *location = config->source.count == 1 ? config->source.items[0] : "";
    bool named = text_begins(location, PYTHON_SCHEME);
    const char *count = named ? strchr(location + strlen(PYTHON_SCHEME), '/') : NULL;
    char *end = NULL;
    source->samples = count ? strtoull(count + 1, &end, 10) : 0;
    if (!named || (count && (*end || !source->samples || source->samples > MAX_SAMPLES)))
        return fail(err, EINVAL,
                    "source: a Python data set is " PYTHON_SCHEME "NAME/SAMPLES; "
                    "echod.torch.DataLoader makes such streams");
    if (config->field_count || config->augment.count)
        return fail(err, EINVAL, "%s: a Python data set takes none",
                    config->field_count ? "fields" : "augment");
    if (!count && config->mode == MODE_EVAL)
        return fail(err, EINVAL, "mode: a Python data set with no length is no evaluation");
    source->row = &python_format;
    source->fingerprint = random_key_text(0, location);
    source->shard_counts = calloc(1, sizeof *source->shard_counts);
    return source->shard_counts && strings_add(&source->set.paths, location) ? 0 : fail_memory(err);
}
