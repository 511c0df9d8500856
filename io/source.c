#include "io/source.h"

#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/random.h"
#include "io/codec/image.h"
#include "io/folder.h"
#include "io/pattern.h"
#include "io/shards.h"
#include "io/tar.h"

int source_fail_access(const char *path, int code, struct error *err)
{
    if (code == EACCES)
        return fail(err, code, "%s: %m; let the daemon's user (uid %u) read it", path, getuid());
    if (code == ENOENT || code == ENOTDIR)
        return fail(err, code, "%s: %m; check the path in \"source\"", path);
    return fail(err, code, "%s: %m", path);
}

int source_add_file(struct source *source, const char *path, const struct stat *status,
                    int32_t label, struct error *err)
{
    if (!S_ISREG(status->st_mode))
        return fail(err, EINVAL,
                    "%s: not a regular file; name either files or folders in \"source\"", path);
    size_t index = source->paths.count;
    if (!ARRAY_RESERVE(source->files, source->file_capacity, index + 1) ||
        !strings_add(&source->paths, path))
        return fail_memory(err);
    source->files[index] = (struct source_file){ (uint64_t)status->st_size, label };
    uint64_t hash = random_key(random_key_text(source->listing_hash, path), status->st_ino);
    hash = random_key(hash, (uint64_t)(status->st_mtim.tv_sec * SECOND + status->st_mtim.tv_nsec));
    source->listing_hash = random_key(hash, (uint64_t)status->st_size);
    return 0;
}

/* Anything but an image counts as a shard, for the index to say what is wrong with it. */
static enum source_format format_by_content(const char *path)
{
    uint8_t start[TAR_BLOCK];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t length = fd < 0 ? -1 : read(fd, start, sizeof start);
    if (length == TAR_BLOCK && tar_is_header(start))
        return FORMAT_WEBDATASET;
    bool image = folder_is_image_name(path) || (length > 0 && image_kind(start, (size_t)length));
    return image ? FORMAT_FOLDER : FORMAT_WEBDATASET;
}

static int list_files(struct source *source, const struct strings *paths, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat status;
        if (stat(paths->items[i], &status) < 0)
            return source_fail_access(paths->items[i], errno, err);
        TRY(source_add_file(source, paths->items[i], &status, -1, err));
    }
    if (source->format == FORMAT_AUTO)
        source->format = format_by_content(paths->items[0]);
    return 0;
}

static int list_folders(struct source *source, const struct stream_config *config,
                        const struct strings *roots, struct error *err)
{
    AUTO_STRINGS struct strings shards = { 0 };
    for (size_t i = 0; source->format != FORMAT_FOLDER && i < roots->count; i++)
        TRY(folder_find_shards(roots->items[i], &shards, err));
    if (shards.count) {
        source->format = FORMAT_WEBDATASET;
        return list_files(source, &shards, err);
    }
    if (source->format == FORMAT_WEBDATASET)
        return fail(err, ENOENT, "%s: holds no .tar file; name the shards with a pattern",
                    roots->items[0]);
    source->format = FORMAT_FOLDER;
    return folder_list(source, roots, &config->classes, err);
}

static int list(struct source *source, const struct stream_config *config, struct error *err)
{
    AUTO_STRINGS struct strings paths = { 0 };
    for (size_t i = 0; i < config->source.count; i++)
        TRY(pattern_expand(config->source.items[i], &paths, err));
    if (!paths.count)
        return fail(err, EINVAL, "source: names no file");
    struct stat status;
    if (stat(paths.items[0], &status) < 0)
        return source_fail_access(paths.items[0], errno, err);
    source->format = config->format;
    TRY(S_ISDIR(status.st_mode) ? list_folders(source, config, &paths, err)
                                : list_files(source, &paths, err));
    /* Shards carry numbers only, and the setting names them. */
    for (size_t i = source->classes.count; i < config->classes.count; i++)
        if (!strings_add(&source->classes, config->classes.items[i]))
            return fail_memory(err);
    return 0;
}

int source_list(const struct stream_config *config, struct source **out, struct error *err)
{
    struct source *source = calloc(1, sizeof *source);
    if (!source)
        return fail_memory(err);
    int result = list(source, config, err);
    if (result < 0)
        source_free(source);
    else
        *out = source;
    return result;
}

/* Saved loader states hold this value, so it can never change. */
static uint64_t fingerprint(const struct source *source)
{
    uint64_t hash = 0;
    for (uint64_t i = 0; i < source->samples; i++) {
        if (source->extents) {
            hash = random_key(hash, source->extents[i].signature);
            continue;
        }
        hash = random_key_text(hash, strrchr(source->paths.items[i], '/') + 1);
        hash =
            random_key(random_key(hash, source->files[i].size), (uint64_t)source->files[i].label);
    }
    return hash;
}

int source_index(struct source *source, struct error *err)
{
    TRY(source->format == FORMAT_FOLDER ? folder_index(source, err) : shards_index(source, err));
    source->fingerprint = fingerprint(source);
    return 0;
}

void source_free(struct source *source)
{
    if (!source)
        return;
    strings_free(&source->paths);
    strings_free(&source->classes);
    free(source->files);
    free(source->extents);
    free(source);
}

struct extent source_extent(const struct source *source, uint64_t sample)
{
    if (source->extents)
        return source->extents[sample];
    return (struct extent){ .length = (uint32_t)source->files[sample].size,
                            .file = (uint32_t)sample };
}
