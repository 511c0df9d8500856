#include "daemon/sockets.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/file.h"
#include "client/protocol.h"

static int lock_folder(const char *folder, int *locked, struct error *err)
{
    struct stat status;
    AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail(err, errno, "%s: cannot open the runtime directory: %m", folder);
    /* Its owner could put sockets of their own in place of ours. */
    if (status.st_uid != geteuid() && status.st_uid != 0)
        return fail(err, EPERM, "%s: belongs to another user; choose another with --runtime-dir",
                    folder);
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return fail(err, EBUSY,
                    "%s: another echod is running here; use it, or choose another --runtime-dir",
                    folder);
    *locked = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return *locked < 0 ? fail(err, errno, "%s: %m", folder) : 0;
}

static int listen_at(const struct sockets *sockets, const char *folder, const char *name, int type,
                     int *fd, struct error *err)
{
    /* By way of the descriptor where the path is too long for a socket's address. */
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name) >=
        (int)sizeof address.sun_path)
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s",
                 sockets->folder_fd, name);
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    /* Callers read with the daemon's rights, so only its own user may connect. */
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        fchmodat(sockets->folder_fd, name, 0600, 0) < 0 || listen(*fd, SOMAXCONN) < 0)
        return fail(err, errno, "%s/%s: cannot listen: %m", folder, name);
    return 0;
}

int sockets_open(struct sockets *sockets, const char *folder, struct error *err)
{
    int code = -file_make_folders(folder, 0755);
    if (code)
        return fail(err, code,
                    "%s: cannot make the runtime directory: %m; choose another with --runtime-dir",
                    folder);
    TRY(lock_folder(folder, &sockets->folder_fd, err));
    sockets_unlink(sockets); /* those of a daemon that was killed */
    TRY(listen_at(sockets, folder, DATA_SOCKET_NAME, SOCK_SEQPACKET, &sockets->data_fd, err));
    return listen_at(sockets, folder, API_SOCKET_NAME, SOCK_STREAM, &sockets->api_fd, err);
}

void sockets_unlink(const struct sockets *sockets)
{
    if (sockets->folder_fd < 0)
        return;
    unlinkat(sockets->folder_fd, API_SOCKET_NAME, 0);
    unlinkat(sockets->folder_fd, DATA_SOCKET_NAME, 0);
}

void sockets_close(struct sockets *sockets)
{
    close_fd(&sockets->api_fd);
    close_fd(&sockets->data_fd);
    close_fd(&sockets->folder_fd);
    *sockets = SOCKETS_CLOSED;
}
