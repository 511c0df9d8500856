/* echoctl pack: a folder or a COCO set into shuffled WebDataset shards of equal length. */
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "ctl/command.h"
#include "ctl/output.h"
#include "ctl/pack_sample.h"
#include "ctl/parallel.h"
#include "io/format/pack_note.h"
#include "io/format/tar.h"
#include "io/source/formats.h"

enum { TAR_BYTES_A_SAMPLE = 5 * TAR_BLOCK, SHARD_MULTIPLE = 8 };

struct packing {
    uint64_t shard_size;
    uint32_t shards;
    struct sample_packer packer; /* the pattern for each thread's own */
    const char *folder;
    struct stream_config *config;
    struct source *source;
    uint64_t *order;
    struct strings names;
    struct progress_bar bar;

    atomic_size_t next_shard;
    atomic_bool failed;
    struct error *err;
};

static int fill_shard(struct packing *packing, struct sample_packer *packer, size_t shard,
                      FILE *out, struct error *err)
{
    static const uint8_t end_blocks[2 * TAR_BLOCK];
    uint64_t samples = packing->source->samples, shards = packing->names.count;
    for (uint64_t i = shard * samples / shards; i < (shard + 1) * samples / shards && !ferror(out);
         i++) {
        TRY(packing->failed ? -ECANCELED : pack_sample(packer, packing->order[i], out, err));
        packing->bar.progress.done_bytes += packing->source->set.files[packing->order[i]].size;
    }
    fwrite(end_blocks, 1, sizeof end_blocks, out);
    return 0;
}

/* Under another name until it is whole. */
static int write_shard(struct packing *packing, struct sample_packer *packer, size_t shard,
                       struct error *err)
{
    AUTO_FREE char *path = text_format("%s/%s", packing->folder, packing->names.items[shard]);
    AUTO_FREE char *draft = path ? text_format("%s.part", path) : NULL;
    FILE *out = draft ? fopen(draft, "we") : NULL;
    if (!out)
        return draft ? fail(err, errno, "%s: cannot write it: %m", draft) : fail_memory(err);
    int result = fill_shard(packing, packer, shard, out, err);
    if (result == 0 &&
        (ferror(out) || fflush(out) || fsync(fileno(out)) < 0 || rename(draft, path) < 0))
        result = fail(err, errno, "%s: cannot write it: %m", path);
    fclose(out);
    if (result < 0)
        unlink(draft);
    return result;
}

static void *write_shards(void *argument)
{
    struct packing *packing = argument;
    struct sample_packer packer = packing->packer;
    struct error err;
    int result = (packer.decoder = image_decoder_new(cpu_detect())) ? 0 : fail_memory(&err);
    for (size_t shard; result == 0 && (shard = packing->next_shard++) < packing->names.count;)
        result = write_shard(packing, &packer, shard, &err);
    if (result < 0 && !atomic_exchange(&packing->failed, true))
        *packing->err = err;
    image_decoder_free(packer.decoder);
    resizer_trim(&packer.resizer, 0);
    return NULL;
}

static size_t common_folder_bytes(const struct strings *paths)
{
    const char *first = paths->items[0];
    size_t length = (size_t)(text_base_name(first) - first);
    for (size_t i = 1; i < paths->count; i++)
        while (length && (first[length - 1] != '/' || strncmp(first, paths->items[i], length) != 0))
            length--;
    return length;
}

static int plan(struct packing *packing, struct error *err)
{
    const struct source *source = packing->source;
    uint64_t shards =
        divide_up(source->total_bytes + source->samples * TAR_BYTES_A_SAMPLE, packing->shard_size);
    /* So that they divide among the usual numbers of ranks. */
    shards = packing->shards           ? packing->shards
             : shards > SHARD_MULTIPLE ? round_up(shards, SHARD_MULTIPLE)
                                       : shards;
    for (uint64_t i = 0; i < MIN(shards, source->samples); i++)
        if (!strings_take(&packing->names, text_format("shard-%06" PRIu64 ".tar", i)))
            return fail_memory(err);
    packing->order = calloc(source->samples + 1, sizeof *packing->order);
    if (!packing->order)
        return fail_memory(err);
    struct random random = { random_key((uint64_t)packing->config->seed, RANDOM_ORDER) };
    for (uint64_t i = 0; i < source->samples; i++) {
        uint64_t other = random_below(&random, i + 1);
        packing->order[i] = packing->order[other];
        packing->order[other] = i;
    }
    packing->packer.source = source;
    packing->packer.folder_bytes = common_folder_bytes(&source->set.paths);
    packing->packer.resizer.isa = cpu_detect();
    return 0;
}

static int prepare_folder(const char *folder, struct error *err)
{
    AUTO_STRINGS struct strings shards = { 0 };
    int code = -file_make_folders(folder, 0777);
    if (code)
        return fail(err, code, "%s: cannot make the folder: %m", folder);
    const struct source of_any_format = { 0 };
    TRY(format_find_files(&of_any_format, folder, &shards, err));
    return shards.count
               ? fail(err, EEXIST, "%s: holds shards already; remove them, or name another folder",
                      folder)
               : 0;
}

static int pack(struct packing *packing, bool as_json, struct error *err)
{
    TRY(source_list(packing->config, NULL, &packing->source, err));
    struct source *source = packing->source;
    if (!source->row->packable)
        return fail(err, ENOTSUP,
                    "%s: this is %s data, and pack takes an image folder or a COCO set",
                    source->set.paths.items[0], source_format_name(source));
    TRY(source_index(source, packing->config, &(struct index_options){ 0 }, err));
    if (source->files_per_sample > 1)
        return fail(err, ENOTSUP,
                    "fields: pack takes each image with its class or boxes, and no other files; "
                    "leave \"fields\" out");
    notices_log(&source->notices);
    TRY(plan(packing, err));
    TRY(prepare_folder(packing->folder, err));
    progress_bar_start(&packing->bar, "packing");
    packing->bar.progress.total_bytes = source->total_bytes;
    run_on_all_cores(write_shards, packing);
    progress_bar_end(&packing->bar);
    if (packing->failed)
        return fail(err, EIO, "%s (the shards in %s are not the whole set)", err->message,
                    packing->folder);
    TRY(pack_note_write(packing->folder, &packing->names, &source->classes, source->samples, err));

    AUTO_FREE char *pattern =
        text_format("%s/shard-{000000..%06zu}.tar", packing->folder, packing->names.count - 1);
    json_auto_t *report = json_pack("{sI sI ss?}", "samples", (json_int_t)source->samples, "shards",
                                    (json_int_t)packing->names.count, "source", pattern);
    if (as_json)
        print_json(report);
    else
        print_outline(report, 0);
    return 0;
}

int run_pack(struct invocation *invocation, struct error *err)
{
    static const struct setting table[] = {
        { "shard_size", offsetof(struct packing, shard_size), &setting_size, "\"256M\"",
          .min = KIB },
        { "shards", offsetof(struct packing, shards), &setting_count, NULL, 1, .max = 1e6 },
        { "max_side", offsetof(struct packing, packer.max_side), &setting_count, NULL, 1,
          .max = MAX_SIDE },
        { "quality", offsetof(struct packing, packer.quality), &setting_count, "90", 1,
          .max = 100 },
        { 0 },
    };
    AUTO_FREE char *folder = invocation->words.items[--invocation->words.count];
    struct packing packing = { .folder = folder, .err = err };
    TRY(take_options(invocation, table, &packing, err));
    TRY(options_as_config(invocation, 0, &packing.config, err));
    int result = pack(&packing, invocation->json, err);
    strings_free(&packing.names);
    free(packing.order);
    source_free(packing.source);
    stream_config_free(packing.config);
    return result;
}
