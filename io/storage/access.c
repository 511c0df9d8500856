#include "io/storage/access.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/location.h"
#include "io/storage/remote/url.h"

static bool allows_real_path(const struct strings *allow, const char *path)
{
    char folder[PATH_MAX];
    for (size_t i = 0; i < allow->count; i++)
        if (allow->items[i][0] == '/' && path_lies_under(path, allow->items[i]))
            return true;
    for (size_t i = 0; i < allow->count; i++)
        if (allow->items[i][0] == '/' && realpath(allow->items[i], folder) &&
            path_lies_under(path, folder))
            return true;
    return false;
}

static bool allows_path(const struct strings *allow, const char *path)
{
    char existing[PATH_MAX], real[PATH_MAX];
    snprintf(existing, sizeof existing, "%s", path);
    while (!realpath(existing, real)) {
        char *slash = strrchr(existing, '/');
        if (!slash || !strcmp(slash, "/.."))
            return false;
        *slash = '\0';
    }
    return allows_real_path(allow, real);
}

int access_refuse(const char *location, struct error *err)
{
    AUTO_FREE char *shown = location_redact(location);
    return fail(err, EPERM,
                "%.600s: outside what the daemon's \"allow\" list lets you read; ask its "
                "administrator, or run a daemon of your own",
                shown ? shown : "the source");
}

int access_check(const struct strings *allow, const char *location, struct error *err)
{
    if (!allow ||
        (location_is_url(location) ? url_is_allowed(allow, location)
                                   : location_is_local(location) && allows_path(allow, location)))
        return 0;
    return access_refuse(location, err);
}

bool access_allows_fd(const struct strings *allow, int fd)
{
    char link[32], path[PATH_MAX];
    if (!allow)
        return true;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[MAX(length, 0)] = '\0';
    return length > 0 && allows_real_path(allow, path);
}
