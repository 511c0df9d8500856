#include "base/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/array.h"
#include "base/text.h"

int file_read_all(int fd, size_t most_bytes, char **text, size_t *length, struct error *err)
{
    struct stat status;
    size_t capacity = 0, expected = fstat(fd, &status) == 0 ? (size_t)status.st_size : 0;
    *length = 0;
    for (ssize_t got = 1; got; *length += got < 0 ? 0 : (size_t)got) {
        if (MAX(*length, expected) > most_bytes)
            return fail(err, EFBIG, "larger than the limit of %s", text_size(most_bytes).text);
        if (!ARRAY_RESERVE(*text, capacity, MAX(*length, expected) + 4 * KIB))
            return fail_memory(err);
        got = read(fd, *text + *length, capacity - *length);
        if (got < 0 && errno != EINTR)
            return fail(err, errno, "cannot read it: %m");
    }
    (*text)[*length] = '\0';
    return 0;
}

int file_read_at(int fd, void *out, size_t length, uint64_t offset)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = pread(fd, (uint8_t *)out + done, length - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (!got || errno != EINTR)
            return got ? -errno : -ENODATA;
    }
    return 0;
}

int file_write_all(int fd, const void *bytes, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t put = write(fd, (const uint8_t *)bytes + done, length - done);
        if (put >= 0)
            done += (size_t)put;
        else if (errno != EINTR)
            return -errno;
    }
    return 0;
}

int file_make_folders(const char *path, unsigned mode)
{
    AUTO_FREE char *partial = strdup(path);
    if (!partial)
        return -ENOMEM;
    for (char *slash = partial; *slash && (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(partial, mode);
    }
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -errno;
}

static int write_parts(int fd, const struct iovec *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        TRY(file_write_all(fd, parts[i].iov_base, parts[i].iov_len));
    return fsync(fd) < 0 ? -errno : 0;
}

int file_replace(const char *path, const struct iovec *parts, size_t count, struct error *err)
{
    AUTO_FREE char *draft = text_format("%s.new-XXXXXX", path), *copy = strdup(path);
    if (!draft || !copy)
        return fail_memory(err);
    const char *folder = dirname(copy);
    file_make_folders(folder, 0700);
    AUTO_CLOSE int fd = mkostemp(draft, O_CLOEXEC);
    int result = fd < 0 ? -errno : write_parts(fd, parts, count);
    if (result == 0 && rename(draft, path) < 0)
        result = -errno;
    if (result < 0) {
        if (fd >= 0)
            unlink(draft);
        return fail(err, -result, "%s: cannot write it: %m", path);
    }
    AUTO_CLOSE int folder_fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    fsync(folder_fd);
    return 0;
}
