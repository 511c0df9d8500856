#include "io/storage/identity.h"

#include <sys/stat.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/location.h"

#define NOTING_NS SECOND

bool identity_holds(struct stored_file *listed, int fd)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || (uint64_t)status.st_size != listed->size)
        return false;
    uint64_t stamp =
        (uint64_t)status.st_mtim.tv_sec * SECOND + (uint64_t)status.st_mtim.tv_nsec + status.st_ino;
    if (stamp == listed->checked_stamp)
        return true;
    uint8_t start[4 * KIB];
    size_t length = MIN(sizeof start, listed->size);
    if (file_read_at(fd, start, length, 0) < 0)
        return false;
    uint32_t head = crc32c(0, start, length) | 1, known = 0;
    if (!atomic_compare_exchange_strong(&listed->head, &known, head) && known != head)
        return false;
    listed->checked_stamp = stamp;
    return true;
}

void identity_note(const struct fileset *set)
{
    int64_t end = now_ns() + NOTING_NS;
    for (size_t i = 0; i < set->paths.count && now_ns() < end; i++) {
        struct error err;
        const char *path = set->paths.items[i];
        AUTO_CLOSE int fd = location_is_local(path) ? fileset_open(set, path, &err) : -1;
        if (fd >= 0)
            identity_holds(&set->files[i], fd);
    }
}
