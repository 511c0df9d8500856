/* Turns a stream's `source` into files, and finds their format and how they can be read. */
#include <string.h>
#include <sys/stat.h>

#include "base/location.h"
#include "base/text.h"
#include "io/codec/image.h"
#include "io/format/coco.h"
#include "io/format/folder.h"
#include "io/format/pack_note.h"
#include "io/format/shard.h"
#include "io/format/tokens.h"
#include "io/source/pattern.h"
#include "io/storage/access.h"
#include "io/storage/window.h"

static bool is_folder(const char *path)
{
    struct stat status;
    return location_is_local(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

/* A refusal names the pattern, as its matches would tell what other folders hold. */
static int expand(const struct source *source, const char *pattern, struct strings *paths,
                  struct error *err)
{
    size_t first = paths->count;
    bool local = location_is_local(pattern);
    int result = (local ? pattern_expand : pattern_expand_braces)(pattern, paths, err);
    if (result < 0 && !local)
        return fail(err, err->code, "source: %s", err->message);
    if (result < 0) {
        TRY(access_check(source->set.allow, pattern, err));
        return result;
    }
    for (size_t i = first; i < paths->count; i++)
        if (access_check(source->set.allow, paths->items[i], err) < 0)
            return access_refuse(pattern, err);
    return 0;
}

static int add_files(struct source *source, const struct strings *paths, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        source->sequential |= !location_is_local(path);
        TRY(location_is_local(path)
                ? source_add_path(source, path, -1, err)
                : source_add_file(source, path, &(struct stat){ .st_mode = S_IFREG }, -1, err));
    }
    return strings_add_all(&source->set.locations, paths) ? 0 : fail_memory(err);
}

/* What isn't known counts as a tar file, for the index to say what is wrong with it. */
static int format_by_content(struct source *source, struct window *window, struct error *err)
{
    const uint8_t *start;
    ssize_t length = window_fetch(window, 0, SNIFF_BYTES, &start, err);
    TRY((int)length);
    const char *path = source->set.paths.items[0];
    source->format = shard_format(start, (size_t)length);
    if (source->format != FORMAT_AUTO)
        return 0;
    if (folder_is_image_name(path) || image_kind(start, (size_t)length))
        source->format = FORMAT_FOLDER;
    else if (tokens_look_likely(path, start, (size_t)length))
        source->format = FORMAT_TOKENS;
    else if (coco_looks_likely(start, (size_t)length))
        source->format = FORMAT_COCO;
    else
        source->format =
            strstr(text_base_name(path), "tfrec") ? FORMAT_TFRECORD : FORMAT_WEBDATASET;
    return 0;
}

static bool holds_shards(const struct source *source)
{
    return source->format == FORMAT_WEBDATASET || source->format == FORMAT_TFRECORD;
}

static int look_into(struct source *source, uint32_t file, struct error *err)
{
    struct window window;
    int result = shard_open(
        &window, &(struct input_context){ .set = &source->set, .impatient = true }, file, err);
    if (result == 0 && source->format == FORMAT_AUTO)
        result = format_by_content(source, &window, err);
    source->sequential |= result == 0 && window.compressed;
    window_close(&window);
    return result < 0 ? fileset_blame(&source->set, file, err) : 0;
}

/* Files are taken to be like the one before them, if their names end alike. */
static int recognise(struct source *source, struct error *err)
{
    const char *previous = NULL;
    for (uint32_t file = 0; file < source->set.paths.count; file++) {
        const char *ending = strrchr(text_base_name(source->set.paths.items[file]), '.');
        ending = ending ? ending + 1 : "";
        bool alike = previous && !strncmp(previous, ending, 3);
        previous = ending;
        if (source->format == FORMAT_AUTO ||
            (holds_shards(source) && !source->sequential && !alike))
            TRY(look_into(source, file, err));
    }
    return 0;
}

static int list_folders(struct source *source, const struct stream_config *config,
                        const struct strings *roots, struct error *err)
{
    AUTO_STRINGS struct strings files = { 0 };
    for (size_t i = 0; source->format != FORMAT_FOLDER && i < roots->count; i++)
        TRY(folder_find_files(roots->items[i], source->format, &files, err));
    if (files.count && source->format == FORMAT_COCO)
        return coco_list(source, &files, NULL, err);
    if (files.count)
        return add_files(source, &files, err);
    if (source->format != FORMAT_AUTO && source->format != FORMAT_FOLDER)
        return fail(err, ENOENT,
                    "%s: holds no file that is named like %s data; name the files with a pattern",
                    roots->items[0], source_format_names[source->format]);
    source->format = FORMAT_FOLDER;
    return folder_list(source, roots, &config->classes, err);
}

static int list_paths(struct source *source, const struct stream_config *config,
                      struct strings *paths, struct error *err)
{
    /* An annotation file and its image folder, in either order. */
    if (paths->count == 2 && is_folder(paths->items[0]) != is_folder(paths->items[1])) {
        size_t folder = is_folder(paths->items[1]);
        if (source->format == FORMAT_COCO || text_ends(paths->items[!folder], ".json"))
            return coco_list(source, &(struct strings){ &paths->items[!folder], 1, 1 },
                             paths->items[folder], err);
    }
    if (is_folder(paths->items[0])) {
        TRY(list_folders(source, config, paths, err));
    } else {
        TRY(tokens_name_data_files(paths, &source->format, err));
        TRY(add_files(source, paths, err));
    }
    TRY(recognise(source, err));
    if (source->format == FORMAT_COCO && !source->coco && !source->sequential)
        return coco_list(source, paths, NULL, err);
    return 0;
}

static int choose_order(struct source *source, enum read_order order, struct error *err)
{
    const char *first = source->set.paths.items[0], *format = source_format_names[source->format];
    if (source->sequential && !holds_shards(source))
        return fail(
            err, EINVAL,
            "%s: %s data must be local and uncompressed; only tar and TFRecord shards stream",
            first, format);
    if (order == ORDER_SHARDS && !holds_shards(source))
        return fail(
            err, EINVAL,
            "order: %s data has no shards; leave it out, or make shards with `echoctl pack`",
            format);
    if (order == ORDER_GLOBAL && source->sequential)
        return fail(err, EINVAL,
                    "order: \"global\" needs local, uncompressed files, unlike %s; leave it out",
                    first);
    source->sequential |= order == ORDER_SHARDS;
    if (!source->sequential)
        strings_free(&source->set.locations);
    return 0;
}

static int list(struct source *source, const struct stream_config *config, struct error *err)
{
    AUTO_STRINGS struct strings paths = { 0 };
    for (size_t i = 0; i < config->source.count; i++)
        TRY(expand(source, config->source.items[i], &paths, err));
    if (!paths.count)
        return fail(err, EINVAL, "source: names no file");
    source->format =
        config->format == FORMAT_AUTO && config->sequence_length ? FORMAT_TOKENS : config->format;
    TRY(list_paths(source, config, &paths, err));
    TRY(choose_order(source, config->order, err));
    /* Shards carry numbers only. The setting names them, or else the note that packing left. */
    if (!source->classes.count && !strings_add_all(&source->classes, &config->classes))
        return fail_memory(err);
    return source->classes.count || source->format != FORMAT_WEBDATASET
               ? 0
               : pack_note_read(source, err);
}

int source_list(const struct stream_config *config, const struct strings *allow,
                struct source **out, struct error *err)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return fail_memory(err);
    int result = fileset_init(&source->set, &config->headers, allow, err);
    if (result == 0)
        result = list(source, config, err);
    if (result < 0)
        source_free(source);
    else
        *out = source;
    return result;
}
