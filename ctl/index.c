/* echoctl index: the file that lets readers of remote shards fetch only the samples they need. */
#include <limits.h>
#include <stdio.h>

#include "base/location.h"
#include "config/json_text.h"
#include "ctl/command.h"
#include "ctl/output.h"
#include "io/format/published.h"
#include "io/source/source.h"
#include "io/source/splitter.h"

static int count_records(const struct source *source, const struct input_context *context,
                         uint32_t file, uint64_t *count, struct error *err)
{
    struct splitter splitter;
    int result = splitter_open(&splitter, source, context, file, err);
    while (result >= 0 && (result = splitter_next(&splitter, NULL, err)) > 0)
        ;
    *count = splitter.records;
    splitter_close(&splitter);
    return result;
}

static int write_index(struct source *source, const char *output, bool as_json, struct error *err)
{
    const char *first = source->set.paths.items[0];
    if (!source->row->scan)
        return fail(err, EINVAL, "%s: %s data needs no index; only tar and TFRecord shards do",
                    first, source_format_name(source));
    if (!fileset_has_one_folder(&source->set))
        return fail(err, EINVAL,
                    "%s: an index describes the files of one folder; make one for each", first);
    if (!*output && !location_is_local(first))
        return fail(err, EINVAL,
                    "--output: echod writes to no server, so name a local file, and then upload it "
                    "beside the shards as " PUBLISHED_NAME);
    AUTO_FREE char *beside = fileset_beside(&source->set, PUBLISHED_NAME);
    const char *path = *output ? output : beside;
    if (!path)
        return fail_memory(err);
    uint64_t samples;
    struct progress_bar bar = { 0 };
    progress_bar_start(&bar, "indexing");
    int result = published_write(source, path, count_records, &bar.progress, &samples, err);
    progress_bar_end(&bar);
    TRY(result);
    json_auto_t *report =
        json_pack("{so sI sI}", "index", json_text_string(path), "shards",
                  (json_int_t)source->set.paths.count, "samples", (json_int_t)samples);
    if (as_json)
        print_json(report);
    else
        print_outline(report, 0);
    return 0;
}

int run_index(struct invocation *invocation, struct error *err)
{
    static const struct setting table[] = { { "output", 0, &setting_text, .max = PATH_MAX - 1 },
                                            { 0 } };
    char output[PATH_MAX] = "";
    struct stream_config *config;
    struct source *source = NULL;
    TRY(take_options(invocation, table, output, err));
    TRY(options_as_config(invocation, 0, &config, err));
    int result = source_list(config, NULL, &source, err);
    if (result == 0)
        result = write_index(source, output, invocation->json, err);
    source_free(source);
    stream_config_free(config);
    return result;
}
