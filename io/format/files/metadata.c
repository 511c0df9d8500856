#include "io/format/files/metadata.h"

#include "base/text.h"
#include "io/format/folder.h"
#include "io/storage/storage.h"

int metadata_find(struct source *source, const char *folder, struct strings *files,
                  struct error *err)
{
    static const char *const names[] = { "metadata.csv", "metadata.jsonl" };
    size_t before = files->count;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        char start[64 * KIB];
        AUTO_FREE char *path = folder_join(folder, names[i]);
        if (!path)
            return fail_memory(err);
        if (!folder_has(source, path))
            continue;
        AUTO_CLOSE int fd = storage_open_side(&source->set, path, SIZE_MAX, err);
        TRY(fd);
        ssize_t length = read(fd, start, sizeof start);
        /* A file that isn't UTF-8 is taken too, so that its fault is named. */
        if (length <= 0 ||
            !(memmem(start, (size_t)length, FILE_NAME_COLUMN, strlen(FILE_NAME_COLUMN)) ||
              memchr(start, 0, (size_t)length)))
            notices_add(&source->notices,
                        "metadata with no column \"" FILE_NAME_COLUMN
                        "\" is ignored; to read it, give that file as \"source\"",
                        1, "%s", path);
        else if (!strings_add(files, path))
            return fail_memory(err);
    }
    if (files->count > before + 1)
        return fail(err, EINVAL,
                    "%s: has both metadata.csv and metadata.jsonl; give one of them as \"source\"",
                    folder);
    return files->count > before;
}

struct row {
    size_t start;
    const char *path;
};

static size_t class_bytes(const char *path)
{
    return strchr(path, '/') ? strcspn(path, "/") : 0;
}

static int compare_classes(const char *a, const char *b)
{
    size_t a_bytes = class_bytes(a), b_bytes = class_bytes(b);
    int order = memcmp(a, b, MIN(a_bytes, b_bytes));
    return order ? order : (a_bytes > b_bytes) - (a_bytes < b_bytes);
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    int order = compare_classes(a->path, b->path);
    order = order ? order : folder_compare(a->path, b->path);
    return order ? order : (a->start > b->start) - (a->start < b->start);
}

static int copy_with_classes(const struct cells *cells, const struct row *rows, struct cells *copy,
                             struct error *err)
{
    for (size_t i = 0; i < cells->columns.names.count; i++) {
        const char *name = cells->columns.names.items[i];
        TRY(cells_column(copy, (struct span_of_text){ name, strlen(name) }, err));
    }
    int column = cells_column(copy, (struct span_of_text){ "cls", 3 }, err);
    TRY(column);
    for (const struct row *row = rows; row < rows + cells->row_count; row++) {
        struct cell cell;
        for (size_t at = row->start; cells_next(cells, &at, &cell);)
            TRY(cells_add(copy, cell, err));
        TRY(cells_add(
            copy,
            (struct cell){ (unsigned)column, CELL_TEXT, { row->path, class_bytes(row->path) } },
            err));
        TRY(cells_end_row(copy, err));
    }
    return 1;
}

int metadata_arrange(struct cells *cells, bool with_classes, struct error *err)
{
    int column = cells_find(cells, FILE_NAME_COLUMN);
    if (column < 0)
        return 0;
    AUTO_FREE struct row *rows = calloc(cells->row_count, sizeof *rows);
    if (!rows)
        return fail_memory(err);
    for (size_t i = 0; i < cells->row_count; i++) {
        const char *path = cells_get(cells, i, (unsigned)column).text.at;
        rows[i] = (struct row){ cells->rows[i], path + (text_begins(path, "./") ? 2 : 0) };
    }
    qsort(rows, cells->row_count, sizeof *rows, compare_rows);
    for (size_t i = 0; i < cells->row_count; i++)
        cells->rows[i] = rows[i].start;
    if (!with_classes || !class_bytes(rows->path) ||
        !compare_classes(rows->path, rows[cells->row_count - 1].path))
        return 0;
    struct cells copy = { 0 };
    int result = copy_with_classes(cells, rows, &copy, err);
    cells_free(cells);
    *cells = copy;
    return result;
}

int metadata_note_unlisted(struct source *source, const char *folder, struct error *err)
{
    AUTO_STRINGS struct strings files = { 0 };
    TRY(folder_walk(source, folder, NULL, &files, err));
    struct class_names *listed = class_names_new(&source->set.paths);
    if (!listed)
        return fail_memory(err);
    for (size_t i = 0; i < files.count; i++)
        if (folder_is_image_name(files.items[i]) &&
            class_names_find(listed,
                             (struct span_of_text){ files.items[i], strlen(files.items[i]) }) < 0)
            notices_add(&source->notices, "images that have no row in the metadata are skipped", 1,
                        "%s", files.items[i]);
    class_names_free(listed);
    return 0;
}
