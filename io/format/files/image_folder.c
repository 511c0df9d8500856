#include "io/format/files/image_folder.h"

#include <strings.h>
#include <sys/stat.h>

#include "base/text.h"
#include "io/codec/image.h"
#include "io/format/files/companions.h"
#include "io/format/files/sample_files.h"
#include "io/format/folder.h"
#include "io/format/foreign.h"

struct listing {
    struct source *source;
    const struct stream_config *config;
    const struct strings *roots;
    const char *ending; /* of the samples' files, where they aren't images */
    char *foreign;      /* the first file of a kind that echod doesn't read */
};

/* Without an image field, the first of bytes or arrays may name other files, such as "wav". */
static const char *other_ending(const struct stream_config *config)
{
    const char *ending = NULL;
    for (const struct field_config *field = config->fields;
         field < config->fields + config->field_count; field++) {
        if (field_is_picture(field))
            return NULL;
        if (!ending && !*field->folder && (field->kind == FIELD_BYTES || field->kind == FIELD_NPY))
            ending = field->from;
    }
    return ending;
}

static bool is_sample(const struct listing *listing, const char *path)
{
    char ending[NAME_BYTES];
    const char *own = path + folder_stem_bytes(path);
    for (const char *list = listing->ending; list && *own && names_next(&list, ending);)
        if (!strcasecmp(own + 1, ending))
            return true;
    return !listing->ending && folder_is_image_name(path);
}

static int pass_over(struct listing *listing, const char *path, struct error *err)
{
    const char *kind = foreign_kind(path, NULL, 0);
    if (kind && !listing->foreign && !(listing->foreign = strdup(path)))
        return fail_memory(err);
    if (!listing->ending &&
        (text_ends(path, ".gif") || text_ends(path, ".jfif") || (kind && text_ends(kind, "image"))))
        notices_add(
            &listing->source->notices,
            "images with an extension that torchvision's ImageFolder doesn't take are skipped", 1,
            "%s", path);
    return 0;
}

static int add_file(struct source *source, const char *path, int32_t label, struct error *err)
{
    struct stat status;
    /* Its folder has been checked against the allow list, so only a link needs that again. */
    if (lstat(path, &status) == 0 && !S_ISLNK(status.st_mode))
        return source_add_file(source, path, &status, label, err);
    return sample_files_add(source, path, label, err);
}

static int add_files(struct listing *listing, const struct strings *files, int32_t label,
                     struct error *err)
{
    for (size_t i = 0; i < files->count; i++)
        TRY(is_sample(listing, files->items[i])
                ? add_file(listing->source, files->items[i], label, err)
                : pass_over(listing, files->items[i], err));
    return 0;
}

/* Appends the names of a root's subfolders, but for those of companions. */
static int read_root(struct listing *listing, const char *root, struct strings *names,
                     struct strings *files, struct error *err)
{
    AUTO_CONTENTS struct folder_contents contents = { 0 };
    TRY(folder_read_any(listing->source, root, NULL, &contents, err));
    if (contents.hidden_folders.count)
        notices_add(&listing->source->notices, HIDDEN_FOLDERS, contents.hidden_folders.count, "%s",
                    contents.hidden_folders.items[0]);
    for (size_t i = 0; i < contents.folders.count; i++)
        if (!companions_lie_in(listing->config, root, contents.folders.items[i]) &&
            !strings_add(names, text_base_name(contents.folders.items[i])))
            return fail_memory(err);
    return strings_add_all(files, &contents.files) ? 0 : fail_memory(err);
}

static int add_class(struct listing *listing, const char *name, int32_t label, struct error *err)
{
    for (size_t i = 0; i < listing->roots->count; i++) {
        AUTO_STRINGS struct strings files = { 0 };
        AUTO_FREE char *folder = folder_join(listing->roots->items[i], name);
        if (!folder)
            return fail_memory(err);
        if (folder_finds(listing->source, folder) || errno != ENOENT)
            TRY(folder_walk(listing->source, folder, &listing->source->notices, &files, err));
        TRY(add_files(listing, &files, label, err));
    }
    return 0;
}

static int refuse_foreign(const struct listing *listing, struct error *err)
{
    foreign_refuse(foreign_kind(listing->foreign, NULL, 0), err);
    return fail(err, err->code, "%.500s: %s", listing->foreign, err->message);
}

/* Removing the folder would give each class after it another label. */
static int refuse_empty_class(const struct listing *listing, const char *name, struct error *err)
{
    const struct strings *classes = &listing->source->classes;
    char all[400] = "";
    for (size_t i = 0; i < classes->count; i++)
        text_append(all, sizeof all, "%s\"%s\"%s", i ? ", " : "[", classes->items[i],
                    i + 1 < classes->count ? "" : "]");
    return fail(
        err, ENOENT,
        "%.300s: the class folder \"%s\" holds no image; to keep every class's label, list "
        "all of them, this one too, as \"classes\": %s. Remove the folder only if it is no class",
        listing->roots->items[0], name, text_ends(all, "\"]") ? all : "sorted(os.listdir(FOLDER))");
}

/* Classes that the user named may be absent, as in a validation set that lacks some. */
static int add_classes(struct listing *listing, struct error *err)
{
    struct source *source = listing->source;
    const char *empty = NULL;
    for (size_t label = 0; label < source->classes.count; label++) {
        size_t before = source->set.paths.count;
        const char *name = source->classes.items[label];
        TRY(add_class(listing, name, (int32_t)label, err));
        if (source->set.paths.count > before)
            continue;
        empty = empty ? empty : name;
        notices_add(&source->notices, "classes have no image", 1, "%s", name);
    }
    return empty && !listing->config->classes.count && source->set.paths.count
               ? refuse_empty_class(listing, empty, err)
               : 0;
}

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names;
}

/* A folder of splits, or of images and masks, passes for one of classes. */
static void doubt_classes(struct source *source, const char *root)
{
    static const char *const splits[] = { "train",      "training", "val", "valid",
                                          "validation", "test",     NULL };
    static const char *const parts[] = { "images",      "masks",      "labels",
                                         "annotations", "JPEGImages", "SegmentationClass",
                                         NULL };
    size_t like_splits = 0, like_parts = 0;
    for (size_t i = 0; i < source->classes.count; i++) {
        like_splits += is_among(source->classes.items[i], splits);
        like_parts += is_among(source->classes.items[i], parts);
    }
    if (like_splits > 1 && like_splits == source->classes.count)
        notices_add(&source->notices,
                    "folders that are named like splits are taken as classes; give one of them as "
                    "\"source\"",
                    like_splits, "%s/%s", root, source->classes.items[0]);
    if (like_parts > 1 && like_parts == source->classes.count)
        notices_add(&source->notices,
                    "folders that are named like images and their masks are taken as classes; give "
                    "the images as \"source\", and the masks as a field's \"folder\"",
                    like_parts, "%s/%s", root, source->classes.items[0]);
}

/* A model learnt the labels of the training folder, which usually lies beside this one. */
static int compare_with_training(struct source *source, const char *root, struct error *err)
{
    AUTO_CONTENTS struct folder_contents training = { 0 };
    AUTO_FREE char *above = folder_above(root), *path = above ? folder_join(above, "train") : NULL;
    if (!folder_has(source, path) ||
        folder_read_any(source, path, folder_is_image_name, &training, err) < 0)
        return 0;
    AUTO_STRINGS struct strings names = { 0 };
    for (size_t i = 0; i < training.folders.count; i++)
        if (!strings_add(&names, text_base_name(training.folders.items[i])))
            return fail_memory(err);
    return source_compare_classes(source, &names, path, err);
}

static int find_classes(struct listing *listing, struct strings *names, struct error *err)
{
    struct source *source = listing->source;
    const struct strings *given = &listing->config->classes;
    strings_sort(names);
    if (!strings_add_all(&source->classes, given))
        return fail_memory(err);
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        size_t at = 0;
        while (at < given->count && strcmp(given->items[at], name) != 0)
            at++;
        if (i && !strcmp(names->items[i - 1], name))
            continue;
        if (!given->count && !strings_add(&source->classes, name))
            return fail_memory(err);
        if (given->count && at == given->count)
            notices_add(&source->notices, "folders that \"classes\" doesn't name are skipped", 1,
                        "%s", name);
    }
    if (given->count)
        return 0;
    doubt_classes(source, listing->roots->items[0]);
    return compare_with_training(source, listing->roots->items[0], err);
}

static int list(struct listing *listing, struct error *err)
{
    struct source *source = listing->source;
    AUTO_STRINGS struct strings names = { 0 }, files = { 0 };
    for (size_t i = 0; i < listing->roots->count; i++)
        TRY(read_root(listing, listing->roots->items[i], &names, &files, err));
    TRY(find_classes(listing, &names, err));
    if (!source->classes.count)
        return add_files(listing, &files, -1, err);
    for (size_t i = 0; i < files.count; i++) {
        if (is_sample(listing, files.items[i]))
            notices_add(&source->notices, "images that lie beside the class folders are skipped", 1,
                        "%s", files.items[i]);
        else
            TRY(pass_over(listing, files.items[i], err));
    }
    return add_classes(listing, err);
}

static void start_over(struct source *source)
{
    strings_free(&source->classes);
    notices_free(&source->notices);
}

int image_folder_list(struct source *source, const struct stream_config *config,
                      const struct strings *roots, struct error *err)
{
    struct listing listing = { source, config, roots, other_ending(config), NULL };
    int result = list(&listing, err);
    /* Then `from` was no extension, but one of the names that an image file answers to. */
    if (result == 0 && listing.ending && !source->set.paths.count) {
        start_over(source);
        listing.ending = NULL;
        result = list(&listing, err);
    }
    if (result == 0 && !source->set.paths.count)
        result = listing.foreign
                     ? refuse_foreign(&listing, err)
                     : fail(err, ENOENT,
                            "%s: the source is empty: no shards, and no images%s; check the path",
                            roots->items[0],
                            config->classes.count ? " in the folders that \"classes\" names" : "");
    free(listing.foreign);
    return result;
}

static bool has_images(const struct source *source, const char *folder, unsigned depth)
{
    struct error err;
    AUTO_CONTENTS struct folder_contents contents = { 0 };
    return folder_has(source, folder) &&
           folder_read_any(source, folder, folder_is_image_name, &contents, &err) == 0 &&
           (contents.files.count || (depth && contents.folders.count &&
                                     has_images(source, contents.folders.items[0], depth - 1)));
}

int image_folder_beside_shards(struct source *source, const char *root,
                               const struct strings *shards, struct error *err)
{
    AUTO_CONTENTS struct folder_contents contents = { 0 };
    TRY(folder_read_any(source, root, folder_is_image_name, &contents, err));
    size_t pictured = 0, unpacked = 0;
    const char *first = NULL;
    for (size_t i = 0; i < contents.folders.count; i++)
        if (has_images(source, contents.folders.items[i], 1) && !pictured++)
            first = contents.folders.items[i];
    for (size_t i = 0; pictured && i < shards->count; i++) {
        const char *name = text_base_name(shards->items[i]);
        AUTO_FREE char *folder =
            strndup(shards->items[i], (size_t)(name - shards->items[i]) + strcspn(name, "."));
        unpacked += folder && has_images(source, folder, 1);
    }
    /* Shards that were all unpacked for a look are still the data. */
    bool leftovers = unpacked == shards->count && pictured > unpacked;
    if (leftovers)
        notices_add(&source->notices, "archives that have been unpacked beside them are skipped",
                    unpacked, "%s", shards->items[0]);
    else
        notices_add(&source->notices,
                    "folders of images are skipped for the shards beside them; to read those "
                    "instead, set \"format\": \"folder\"",
                    pictured, "%s", first);
    return leftovers;
}

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    return folder_is_image_name(path) || image_kind(start, length) ? LIKE : UNLIKE;
}

/* Marks the fields that take the sample's own file, where that is no image. */
static void take_own_files(const struct source *source, struct stream_config *config)
{
    struct listing listing = { .ending = other_ending(config) };
    for (unsigned i = 0; listing.ending && is_sample(&listing, source->set.paths.items[0]) &&
                         i < config->field_count;
         i++)
        if (!*config->fields[i].folder && !strcmp(config->fields[i].from, listing.ending))
            config->fields[i].file = 1;
}

static int count_files(struct source *source, struct stream_config *config,
                       const struct index_options *options, struct error *err)
{
    (void)options;
    source->files_per_sample = 1;
    take_own_files(source, config);
    TRY(companions_complete(source, config, source->files->label < 0 ? "image" : "image;cls;label",
                            true, err));
    return sample_files_count(source, "the folder", err);
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    const struct source *source = sample->source;
    const int32_t *label = &source->files[sample->raw.file].label;
    if (field->file)
        return sample_files_find(sample, field, name, value, err);
    if (!strcmp(name, KEY_NAME))
        *value = value_of_text(sample->path);
    else if (field_is_picture(field) || field->kind == FIELD_BYTES)
        return sample_files_take(sample, 1, value, err);
    else if (*label < 0 || (strcmp(name, "cls") != 0 && strcmp(name, "label") != 0))
        return 0;
    else if (field->kind == FIELD_TEXT)
        *value = value_of_text(source->classes.items[*label]);
    else
        *value = value_of_numbers(label, ELEMENT_INT32, 1);
    return 1;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    return strings_add(names, "image") &&
           (sample->source->files[sample->raw.file].label < 0 || strings_add(names, "cls"));
}

const struct format folder_format = {
    .id = FORMAT_FOLDER,
    .sniff = sniff,
    .index = count_files,
    .locate = source_locate_files,
    .sample = { NULL, find, list_names, NULL },
    .holds = sample_files_holds,
    .packable = true,
};
