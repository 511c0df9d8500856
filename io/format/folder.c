#include "io/format/folder.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>

#include "base/location.h"
#include "base/log.h"
#include "base/text.h"
#include "io/codec/image.h"
#include "io/storage/access.h"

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

bool folder_is_image_name(const char *name)
{
    static const char *const endings[] = { ".jpg", ".jpeg", ".png",  ".ppm", ".bmp",
                                           ".pgm", ".tif",  ".tiff", ".webp" };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends(name, endings[i]))
            return true;
    return false;
}

bool folder_exists(const char *path)
{
    struct stat status;
    return location_is_local(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode);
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

static int read_folder(const char *path, bool (*wanted)(const char *name),
                       struct contents *contents, struct error *err)
{
    DIR *directory = opendir(path);
    if (!directory)
        return fileset_fail_access(path, errno, err);
    const struct dirent *entry;
    bool stored = true;
    while (stored && (errno = 0, entry = readdir(directory))) {
        const char *name = entry->d_name;
        bool folder = is_folder(directory, entry);
        if (name[0] == '.' || !strcmp(name, "__MACOSX")) {
            if (folder && wanted == folder_is_image_name && name[strspn(name, ".")])
                log_warning("%s: skipping the hidden folder %s", path, name);
        } else if (folder || wanted(name)) {
            stored = strings_take(folder ? &contents->folders : &contents->files, join(path, name));
        }
    }
    int code = errno;
    closedir(directory);
    if (!stored)
        return fail_memory(err);
    strings_sort(&contents->folders);
    strings_sort(&contents->files);
    return code ? fileset_fail_access(path, code, err) : 0;
}

int folder_find_files(const char *root, bool (*wanted)(const char *name), struct strings *files,
                      struct error *err)
{
    AUTO_CONTENTS struct contents contents = { 0 };
    TRY(read_folder(root, wanted, &contents, err));
    return strings_add_all(files, &contents.files) ? 0 : fail_memory(err);
}

/* Collects the images at any depth, following links. */
static int walk(const struct source *source, const char *path, const struct ancestor *parent,
                struct strings *images, struct error *err)
{
    struct ancestor self = { .parent = parent };
    TRY(access_check(source->set.allow, path, err));
    if (stat(path, &self.status) < 0)
        return fileset_fail_access(path, errno, err);
    for (; parent; parent = parent->parent)
        if (parent->status.st_dev == self.status.st_dev &&
            parent->status.st_ino == self.status.st_ino)
            return fail(err, ELOOP, "%s: links back to a folder that holds it; remove the link",
                        path);

    AUTO_CONTENTS struct contents contents = { 0 };
    TRY(read_folder(path, folder_is_image_name, &contents, err));
    if (!strings_add_all(images, &contents.files))
        return fail_memory(err);
    for (size_t i = 0; i < contents.folders.count; i++)
        TRY(walk(source, contents.folders.items[i], &self, images, err));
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
    TRY(walk(source, folder, NULL, &images, err));
    if (images.count)
        qsort(images.items, images.count, sizeof *images.items, compare_by_folder_then_name);
    for (size_t i = 0; i < images.count; i++) {
        struct stat status;
        if (source->set.allow && lstat(images.items[i], &status) == 0 && S_ISLNK(status.st_mode))
            TRY(access_check(source->set.allow, images.items[i], err));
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
        TRY(read_folder(roots->items[i], folder_is_image_name, &contents, err));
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
    size_t before = source->set.paths.count;
    for (size_t i = 0; i < roots->count; i++) {
        AUTO_FREE char *folder = join(roots->items[i], name);
        if (!folder)
            return fail_memory(err);
        if (access(folder, F_OK) == 0 || errno != ENOENT)
            TRY(add_images(source, folder, label, err));
    }
    if (source->set.paths.count > before)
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
    if (!source->set.paths.count)
        return fail(err, ENOENT,
                    "%s: the source is empty: no shards, and no images%s; check the path",
                    roots->items[0], named ? " in the folders that \"classes\" names" : "");
    return 0;
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    (void)err;
    const struct source *source = sample->source;
    int32_t label = source->files[sample->raw.file].label;
    if (!strcmp(name, KEY_NAME))
        *value = value_of_text(sample->path);
    else if (field->kind == FIELD_IMAGE || field->kind == FIELD_BYTES)
        *value = value_of_bytes(sample->raw.bytes, sample->raw.length);
    else if (label < 0 || (strcmp(name, "cls") != 0 && strcmp(name, "label") != 0))
        return 0;
    else if (field->kind == FIELD_TEXT)
        *value = value_of_text(source->classes.items[label]);
    else
        *value = value_of_numbers(&source->files[sample->raw.file].label, ELEMENT_INT32, 1);
    return 1;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    return strings_add(names, "image") &&
           (sample->source->files[sample->raw.file].label < 0 || strings_add(names, "cls"));
}

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    return folder_is_image_name(path) || image_kind(start, length) ? LIKE : UNLIKE;
}

static int count_files(struct source *source, struct stream_config *config,
                       const struct index_options *options, struct error *err)
{
    (void)config, (void)options;
    source->files_per_sample = 1;
    return source_count_files(source, err);
}

static bool holds(const struct source *source, const struct field_config *field)
{
    (void)source;
    return !field_is_picture(field) && field->kind != FIELD_BYTES;
}

const struct format folder_format = {
    .id = FORMAT_FOLDER,
    .sniff = sniff,
    .index = count_files,
    .locate = source_locate_files,
    .sample = { NULL, find, list_names, NULL },
    .holds = holds,
    .packable = true,
};
