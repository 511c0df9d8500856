/* Finds the Parquet files of a folder, also in partitions: subfolders such as "label=cat". */
#include <dirent.h>

#include "base/location.h"
#include "base/text.h"
#include "io/format/example.h"
#include "io/format/folder.h"
#include "io/format/parquet/table.h"
#include "io/format/tokens.h"
#include "io/format/webdataset.h"
#include "io/storage/access.h"
#include "io/storage/listing.h"

enum { MAX_FOLDER_DEPTH = 16 };

bool parquet_is_named_like(const char *name)
{
    return text_ends(name, ".parquet") || text_ends(name, ".parq") || text_ends(name, ".pq");
}

const char *parquet_partition_value(const char *path, const char *column, size_t *length)
{
    const char *value = NULL;
    for (const char *end; (end = strchr(path, '/')); path = end + 1) {
        if (text_begins(path, column) && path + strlen(column) < end &&
            path[strlen(column)] == '=') {
            value = path + strlen(column) + 1;
            *length = (size_t)(end - value);
        }
    }
    return value;
}

bool parquet_partition_columns(const char *path, struct strings *columns)
{
    for (const char *end; (end = strchr(path, '/')); path = end + 1) {
        size_t length = strcspn(path, "=/");
        if (length && path + length < end && !strings_take(columns, strndup(path, length)))
            return false;
    }
    return true;
}

struct search {
    const struct source *source;
    struct strings files;
    bool named;      /* the settings say that it is Parquet */
    bool other_data; /* shards or images, beside which Parquet files are mostly notes on those */
    bool has_log, windowed;
};

static bool is_folder(const struct source *source, const char *location)
{
    return location_is_local(location) ? folder_exists(location)
                                       : remote_is_folder(&source->set, location);
}

static bool is_other_data(const struct search *search, const char *name, unsigned depth)
{
    return !search->named &&
           (folder_is_image_name(name) || (search->windowed && tokens_format.is_named_like(name)) ||
            (!depth &&
             (webdataset_format.is_named_like(name) || tfrecord_format.is_named_like(name))));
}

/* It stops at other data, as a folder of images may be huge. */
static int read_folder(struct search *search, const char *folder, unsigned depth,
                       struct strings *files, struct strings *folders, struct error *err)
{
    TRY(access_check(search->source->set.allow, folder, err));
    if (!location_is_local(folder))
        return remote_read_folder(&search->source->set, folder, files, folders, err);
    DIR *directory = opendir(folder);
    if (!directory)
        return fileset_fail_access(folder, errno, err);
    bool stored = true, enough = false;
    for (const struct dirent *entry;
         stored && !enough && (errno = 0, entry = readdir(directory));) {
        char *path =
            text_format("%s%s%s", folder, text_ends(folder, "/") ? "" : "/", entry->d_name);
        bool is_file = !path || entry->d_type == DT_REG || !folder_exists(path);
        enough = is_file && entry->d_name[0] != '.' && is_other_data(search, entry->d_name, depth);
        stored = strings_take(is_file ? files : folders, path);
    }
    int code = enough ? 0 : errno;
    closedir(directory);
    strings_sort(files);
    strings_sort(folders);
    return !stored ? fail_memory(err) : code ? fileset_fail_access(folder, code, err) : 0;
}

/* Without `collects`, it only looks for other data. The hub keeps its files in "data". */
static int search_folder(struct search *search, const char *folder, unsigned depth, bool collects,
                         struct error *err)
{
    AUTO_STRINGS struct strings files = { 0 };
    AUTO_STRINGS struct strings folders = { 0 };
    size_t before = search->files.count;
    TRY(read_folder(search, folder, depth, &files, &folders, err));
    for (size_t i = 0; i < files.count; i++) {
        const char *name = text_base_name(files.items[i]);
        search->other_data |= name[0] != '.' && is_other_data(search, name, depth);
        if (collects && !strchr("._", name[0]) && parquet_is_named_like(name) &&
            !strings_add(&search->files, files.items[i]))
            return fail_memory(err);
    }
    bool has_own = search->files.count > before;
    for (unsigned others = 0; others < 2 && depth < MAX_FOLDER_DEPTH; others++) {
        /* Other subfolders matter only once Parquet files have been found. */
        if (others && (search->named || (!depth && search->files.count == before)))
            break;
        for (size_t i = 0; i < folders.count && !search->other_data; i++) {
            const char *name = text_base_name(folders.items[i]);
            bool has_parts =
                collects && (strchr(name, '=') || (!depth && !has_own && !strcmp(name, "data")));
            search->has_log |= !depth && !strcmp(name, "_delta_log");
            if (name[0] != '.' && has_parts != others)
                TRY(search_folder(search, folders.items[i], depth + 1, has_parts, err));
        }
    }
    return 0;
}

/* The split that a file is named for, as the Hugging Face hub names them, or null. */
static const char *split_of(const char *path)
{
    static const char *const splits[] = { "train", "test", "validation", "valid", "val", "dev" };
    size_t length;
    const char *name = parquet_partition_value(path, "split", &length);
    name = name ? name : text_base_name(path);
    for (size_t i = 0; i < COUNT_OF(splits); i++)
        if (text_begins(name, splits[i]) && strchr("-_./", name[strlen(splits[i])]))
            return splits[i];
    return NULL;
}

/* Returns a file of another split, if there are also some of the training one. */
static const char *held_out_among(const struct strings *paths, size_t *count)
{
    const char *example = NULL;
    bool trains = false;
    *count = 0;
    for (size_t i = 0; i < paths->count; i++) {
        const char *split = split_of(paths->items[i]);
        trains |= split && !strcmp(split, "train");
        if (split && strcmp(split, "train") != 0 && !(*count)++)
            example = paths->items[i];
    }
    return trains ? example : NULL;
}

void parquet_note_mixed_splits(struct source *source)
{
    size_t count;
    const char *example = held_out_among(&source->set.paths, &count);
    if (example)
        notices_add(&source->notices,
                    "files that are named for testing or validation are read with those named for "
                    "training",
                    count, "%s", example);
}

static int refuse_splits(const char *example, struct error *err)
{
    size_t length;
    AUTO_FREE char *shown = location_redact(example);
    if (!shown)
        return fail_memory(err);
    const char *partition = parquet_partition_value(shown, "split", &length);
    const char *name = partition ? partition : text_base_name(shown);
    return fail(err, EINVAL,
                "%.400s: its folder holds several splits, of which training must get one; name it, "
                "as in \"%.*s%s\"",
                shown, (int)MIN(name - shown, 400), shown, partition ? "train" : "train*.parquet");
}

static int search_root(struct search *search, const char *root, struct error *err)
{
    size_t first = search->files.count, count;
    TRY(search_folder(search, root, 0, true, err));
    if (search->other_data || search->files.count == first)
        return 0;
    struct strings found = { search->files.items + first, search->files.count - first, 0 };
    if (search->has_log)
        return fail(err, EINVAL,
                    "%s: is a Delta Lake table, whose folder may hold rows that have been deleted "
                    "or replaced; export it as plain Parquet, or name its files with a pattern",
                    root);
    const char *example = held_out_among(&found, &count);
    return example ? refuse_splits(example, err) : 1;
}

/* Other files are told by their content, but `sequence_length` would make them bare tokens. */
static int take_file(struct search *search, const char *path, struct error *err)
{
    if (!search->windowed || !parquet_is_named_like(path))
        return 0;
    return strings_add(&search->files, path) ? 1 : fail_memory(err);
}

int parquet_list(struct source *source, const struct stream_config *config,
                 const struct strings *paths, struct error *err)
{
    struct search search = { .source = source,
                             .named = config->format == FORMAT_PARQUET,
                             .windowed = config->sequence_length };
    int taken = 1;
    for (size_t i = 0; taken > 0 && i < paths->count; i++)
        taken = is_folder(source, paths->items[i]) ? search_root(&search, paths->items[i], err)
                                                   : take_file(&search, paths->items[i], err);
    if (taken > 0 && source_add_locations(source, &search.files, err) < 0)
        taken = error_result(err);
    strings_free(&search.files);
    return taken;
}
