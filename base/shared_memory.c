#include "base/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

int shared_memory_new(const char *name, size_t bytes, enum sharing sharing, uint8_t **memory)
{
    int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    /* A read-only descriptor could be reopened for writing. Only a seal protects the pages. */
    int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    if (sharing == SHARE_READ_ONLY)
        seals |= F_SEAL_FUTURE_WRITE;

    void *mapping = MAP_FAILED;
    if (ftruncate(fd, (off_t)bytes) == 0)
        mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping != MAP_FAILED && fcntl(fd, F_ADD_SEALS, seals) == 0) {
        /* A hint: most systems have huge pages turned off for shared memory. */
        madvise(mapping, bytes, MADV_HUGEPAGE);
        *memory = mapping;
        return fd;
    }
    int cause = errno;
    if (mapping != MAP_FAILED)
        munmap(mapping, bytes);
    close(fd);
    return -cause;
}
