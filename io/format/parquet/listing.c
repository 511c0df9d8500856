/* Finds the Parquet files of a folder, also in partitions: subfolders such as "label=cat". */
#include <dirent.h>

#include "base/text.h"
#include "io/format/example.h"
#include "io/format/folder.h"
#include "io/format/parquet/table.h"
#include "io/format/webdataset.h"
#include "io/storage/access.h"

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
    bool has_log;
};

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static int by_code_point(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static int search_folder(struct search *search, const char *folder, unsigned depth, bool collects,
                         struct error *err);

static int search_entry(struct search *search, const char *folder, const struct dirent *entry,
                        unsigned depth, bool collects, struct error *err)
{
    const char *name = entry->d_name;
    AUTO_FREE char *path = text_format("%s%s%s", folder, text_ends(folder, "/") ? "" : "/", name);
    if (!path)
        return fail_memory(err);
    if (entry->d_type == DT_REG || !folder_exists(path)) {
        search->other_data |=
            !search->named &&
            (folder_is_image_name(name) || (!depth && webdataset_format.is_named_like(name)) ||
             (!depth && tfrecord_format.is_named_like(name)));
        bool taken = collects && name[0] != '_' && parquet_is_named_like(name);
        return !taken || strings_add(&search->files, path) ? 0 : fail_memory(err);
    }
    search->has_log |= !depth && !strcmp(name, "_delta_log");
    bool is_partition = collects && strchr(name, '=');
    if (depth == MAX_FOLDER_DEPTH || (!is_partition && search->named))
        return 0;
    return search_folder(search, path, depth + 1, is_partition, err);
}

static int search_folder(struct search *search, const char *folder, unsigned depth, bool collects,
                         struct error *err)
{
    struct dirent **entries;
    TRY(access_check(search->source->set.allow, folder, err));
    int count = scandir(folder, &entries, is_visible, by_code_point), result = 0;
    if (count < 0)
        return fileset_fail_access(folder, errno, err);
    /* A folder that shows no sign of Parquet isn't worth a search. */
    bool promising = depth > 0;
    for (int i = 0; i < count; i++)
        promising |= parquet_is_named_like(entries[i]->d_name) || strchr(entries[i]->d_name, '=');
    for (int i = 0; i < count; i++) {
        if (promising && result == 0 && !search->other_data)
            result = search_entry(search, folder, entries[i], depth, collects, err);
        free(entries[i]);
    }
    free(entries);
    return result;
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

static int search_root(struct search *search, const char *root, struct error *err)
{
    size_t first = search->files.count, count;
    TRY(search_folder(search, root, 0, true, err));
    struct strings found = { search->files.items + first, search->files.count - first, 0 };
    if (search->other_data || !found.count)
        return 0;
    if (search->has_log)
        return fail(err, EINVAL,
                    "%s: is a Delta Lake table, whose folder may hold rows that have been deleted "
                    "or replaced; export it as plain Parquet, or name its files with a pattern",
                    root);
    const char *example = held_out_among(&found, &count);
    if (example)
        return fail(err, EINVAL,
                    "%.300s: holds several splits, such as %.200s beside the training files; name "
                    "one, as in \"%.300s%s%s\"",
                    root, example + strlen(root) + !text_ends(root, "/"), root,
                    text_ends(root, "/") ? "" : "/",
                    parquet_partition_value(example, "split", &count) ? "split=train"
                                                                      : "train*.parquet");
    return 1;
}

int parquet_list(struct source *source, const struct stream_config *config,
                 const struct strings *paths, struct error *err)
{
    struct search search = { .source = source, .named = config->format == FORMAT_PARQUET };
    int taken = 1;
    for (size_t i = 0; taken > 0 && i < paths->count; i++)
        taken = folder_exists(paths->items[i]) ? search_root(&search, paths->items[i], err) : 0;
    if (taken > 0 && source_add_locations(source, &search.files, err) < 0)
        taken = error_result(err);
    strings_free(&search.files);
    return taken;
}
