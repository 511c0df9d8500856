#include "io/format/files/table_paths.h"

#include "base/location.h"
#include "base/text.h"
#include "io/format/folder.h"

enum { TRIED_ROWS = 16, MAX_SUBFOLDERS = 256 };

char *table_paths_locate(const struct cells *cells, const struct table_paths *paths, size_t row)
{
    struct cell cell = cells_get(cells, row, paths->column);
    const char *name =
        cell.text.at + (text_begins(cell.text.at, "file://") ? strlen("file://") : 0);
    if (!*name || location_is_url(name))
        return strdup(name);
    while (text_begins(name, "./"))
        name += 2;
    const char *root = *name == '/' ? "" : paths->root;
    char *path = text_format("%s%s%s%s", root, *name == '/' || text_ends(root, "/") ? "" : "/",
                             name, paths->ending);
    if (path && strchr(name, '\\') && access(path, F_OK) < 0)
        for (char *at = path + strlen(root); (at = strchr(at, '\\'));)
            *at = '/'; /* written on Windows */
    return path;
}

static bool has_files(const struct source *source, const struct cells *cells,
                      const struct table_paths *paths)
{
    size_t tried = MIN(cells->row_count, (size_t)TRIED_ROWS);
    for (size_t i = 0; i < tried; i++) {
        AUTO_FREE char *path = table_paths_locate(cells, paths, i * cells->row_count / tried);
        if (path && *path &&
            (location_is_url(path) || (folder_has(source, path) && !folder_exists(path))))
            return true;
    }
    return false;
}

/* Kaggle's tables give an id, and leave the extension out. */
static bool try_root(const struct source *source, const struct cells *cells,
                     struct table_paths *paths)
{
    static const char *const endings[] = { "",     ".jpg", ".jpeg", ".png",  ".JPEG",
                                           ".JPG", ".tif", ".tiff", ".webp", ".bmp" };
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        paths->ending = endings[i];
        if (has_files(source, cells, paths))
            return true;
    }
    paths->ending = "";
    return false;
}

static int try_subfolders(const struct source *source, const struct cells *cells,
                          struct table_paths *paths, struct error *err)
{
    AUTO_CONTENTS struct folder_contents contents = { 0 };
    struct table_paths found = { 0 };
    if (!folder_has(source, paths->root) ||
        folder_read(paths->root, folder_is_image_name, &contents, err) < 0 ||
        contents.folders.count > MAX_SUBFOLDERS)
        return 0;
    for (size_t i = 0; i < contents.folders.count; i++) {
        struct table_paths tried = { paths->column, contents.folders.items[i], "" };
        if (!try_root(source, cells, &tried))
            continue;
        if (found.root)
            return fail(err, EINVAL,
                        "the column \"%s\" names files that are in %.300s and in %.300s; say which "
                        "with \"root\"",
                        cells->columns.names.items[paths->column], found.root, tried.root);
        found = tried;
    }
    if (!found.root)
        return 0;
    free(paths->root);
    *paths = (struct table_paths){ found.column, strdup(found.root), found.ending };
    return paths->root ? 1 : fail_memory(err);
}

int table_paths_find(const struct source *source, const struct cells *cells, const char *table,
                     const char *root, struct table_paths *paths, struct error *err)
{
    AUTO_FREE char *plain =
        strndup(table, location_is_url(table) ? strcspn(table, "?") : strlen(table));
    paths->root = *root                     ? strdup(root)
                  : location_is_pipe(table) ? strdup("/")
                  : plain                   ? folder_above(plain)
                                            : NULL;
    if (!paths->root)
        return fail_memory(err);
    if (try_root(source, cells, paths))
        return 1;
    return *root ? 0 : try_subfolders(source, cells, paths, err);
}
