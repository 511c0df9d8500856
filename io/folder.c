#include "io/folder.h"

#include <dirent.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/log.h"
#include "base/text.h"

static const char *const image_endings[] = { ".jpg", ".jpeg", ".png",  ".ppm",  ".bmp",
                                             ".pgm", ".tif",  ".tiff", ".webp", NULL };
static const char *const shard_endings[] = { ".tar", ".tar.gz", ".tgz", NULL };

/* Full paths, sorted. */
struct contents {
    struct strings folders, files;
};

struct ancestor {
    const struct ancestor *parent;
    struct stat status;
};

static void contents_free(struct contents *contents)
{
    strings_free(&contents->folders);
    strings_free(&contents->files);
}

#define AUTO_CONTENTS __attribute__((cleanup(contents_free)))

static bool ends_in(const char *name, const char *const *endings)
{
    size_t length = strlen(name);
    for (; *endings; endings++)
        if (length >= strlen(*endings) && !strcasecmp(name + length - strlen(*endings), *endings))
            return true;
    return false;
}

bool folder_is_image_name(const char *name)
{
    return ends_in(name, image_endings);
}

static char *join(const char *folder, const char *name)
{
    return text_format("%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

static bool is_folder(DIR *directory, const struct dirent *entry)
{
    struct stat status;
    if (entry->d_type != DT_LNK && entry->d_type != DT_UNKNOWN)
        return entry->d_type == DT_DIR;
    return fstatat(dirfd(directory), entry->d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

/* Keeps the files whose names have one of the endings. */
static int read_folder(const char *path, const char *const *endings, struct contents *contents,
                       struct error *err)
{
    DIR *directory = opendir(path);
    if (!directory)
        return source_fail_access(path, errno, err);
    const struct dirent *entry;
    bool stored = true;
    while (stored && (errno = 0, entry = readdir(directory))) {
        const char *name = entry->d_name;
        bool folder = is_folder(directory, entry);
        if (name[0] == '.' || !strcmp(name, "__MACOSX")) {
            if (folder && endings == image_endings && name[strspn(name, ".")])
                log_warning("%s: skipping the hidden folder %s", path, name);
        } else if (folder || ends_in(name, endings)) {
            stored = strings_take(folder ? &contents->folders : &contents->files, join(path, name));
        }
    }
    int code = errno;
    closedir(directory);
    if (!stored)
        return fail_memory(err);
    strings_sort(&contents->folders);
    strings_sort(&contents->files);
    return code ? source_fail_access(path, code, err) : 0;
}

int folder_find_shards(const char *root, struct strings *shards, struct error *err)
{
    AUTO_CONTENTS struct contents contents = { 0 };
    TRY(read_folder(root, shard_endings, &contents, err));
    for (size_t i = 0; i < contents.files.count; i++)
        if (!strings_add(shards, contents.files.items[i]))
            return fail_memory(err);
    return 0;
}

/* Collects the images at any depth, following links. */
static int walk(const char *path, const struct ancestor *parent, struct strings *images,
                struct error *err)
{
    struct ancestor self = { .parent = parent };
    if (stat(path, &self.status) < 0)
        return source_fail_access(path, errno, err);
    for (; parent; parent = parent->parent)
        if (parent->status.st_dev == self.status.st_dev &&
            parent->status.st_ino == self.status.st_ino)
            return fail(err, ELOOP, "%s: links back to a folder that holds it; remove the link",
                        path);

    AUTO_CONTENTS struct contents contents = { 0 };
    TRY(read_folder(path, image_endings, &contents, err));
    for (size_t i = 0; i < contents.files.count; i++)
        if (!strings_add(images, contents.files.items[i]))
            return fail_memory(err);
    for (size_t i = 0; i < contents.folders.count; i++)
        TRY(walk(contents.folders.items[i], &self, images, err));
    return 0;
}

static int compare_by_folder_then_name(const void *left, const void *right)
{
    const char *a = *(char *const *)left, *b = *(char *const *)right;
    size_t a_folder = (size_t)(strrchr(a, '/') - a), b_folder = (size_t)(strrchr(b, '/') - b);
    int order = memcmp(a, b, MIN(a_folder, b_folder));
    if (!order && a_folder != b_folder)
        return a_folder < b_folder ? -1 : 1;
    return order ? order : strcmp(a + a_folder, b + b_folder);
}

static int add_images(struct source *source, const char *folder, int32_t label, struct error *err)
{
    AUTO_STRINGS struct strings images = { 0 };
    TRY(walk(folder, NULL, &images, err));
    if (images.count)
        qsort(images.items, images.count, sizeof *images.items, compare_by_folder_then_name);
    for (size_t i = 0; i < images.count; i++) {
        struct stat status;
        if (stat(images.items[i], &status) < 0)
            return fail(err, errno, "%s: %m; mend or remove this file or link", images.items[i]);
        TRY(source_add_file(source, images.items[i], &status, label, err));
    }
    return 0;
}

static int find_classes(const struct strings *roots, struct strings *classes, struct error *err)
{
    AUTO_STRINGS struct strings names = { 0 };
    for (size_t i = 0; i < roots->count; i++) {
        AUTO_CONTENTS struct contents contents = { 0 };
        TRY(read_folder(roots->items[i], image_endings, &contents, err));
        if (contents.folders.count && contents.files.count)
            log_warning("%s: skipping %zu images that lie beside the class folders",
                        roots->items[i], contents.files.count);
        for (size_t j = 0; j < contents.folders.count; j++)
            if (!strings_add(&names, strrchr(contents.folders.items[j], '/') + 1))
                return fail_memory(err);
    }
    strings_sort(&names);
    for (size_t i = 0; i < names.count; i++)
        if ((!i || strcmp(names.items[i - 1], names.items[i]) != 0) &&
            !strings_add(classes, names.items[i]))
            return fail_memory(err);
    return 0;
}

/* Classes that the user named may be absent, as in a validation set that lacks some. */
static int add_class(struct source *source, const struct strings *roots, const char *name,
                     int32_t label, bool may_be_empty, struct error *err)
{
    size_t before = source->paths.count;
    for (size_t i = 0; i < roots->count; i++) {
        AUTO_FREE char *folder = join(roots->items[i], name);
        if (!folder)
            return fail_memory(err);
        if (access(folder, F_OK) == 0 || errno != ENOENT)
            TRY(add_images(source, folder, label, err));
    }
    if (source->paths.count > before)
        return 0;
    if (!may_be_empty)
        return fail(err, ENOENT,
                    "%s: the class folder \"%s\" holds no image; remove it, or list the folders to "
                    "use in \"classes\"",
                    roots->items[0], name);
    log_warning("%s: no image of the class \"%s\"", roots->items[0], name);
    return 0;
}

int folder_list(struct source *source, const struct strings *roots, const struct strings *classes,
                struct error *err)
{
    bool named = classes->count > 0;
    if (!named) {
        TRY(find_classes(roots, &source->classes, err));
        classes = &source->classes;
    }
    for (size_t label = 0; label < classes->count; label++)
        TRY(add_class(source, roots, classes->items[label], (int32_t)label, named, err));
    for (size_t i = 0; !classes->count && i < roots->count; i++)
        TRY(add_images(source, roots->items[i], -1, err));
    if (!source->paths.count)
        return fail(err, ENOENT,
                    "%s: the source is empty: no .tar shards, and no images%s; check the path",
                    roots->items[0], named ? " in the folders that \"classes\" names" : "");
    return 0;
}

int folder_index(struct source *source, struct error *err)
{
    struct member_census *census = &source->census;
    for (size_t i = 0; i < source->paths.count; i++) {
        uint64_t size = source->files[i].size;
        if (size > MAX_SAMPLE_BYTES)
            return fail(err, EFBIG, "%s: larger than the %s that a sample may have; remove it",
                        source->paths.items[i], text_size(MAX_SAMPLE_BYTES).text);
        source->total_bytes += size;
        census->others.largest_bytes = MAX(census->others.largest_bytes, size);
        census->longest_key = MAX(census->longest_key, strlen(source->paths.items[i]));
    }
    census->others.total_bytes = source->total_bytes;
    source->samples = source->paths.count;
    return 0;
}
