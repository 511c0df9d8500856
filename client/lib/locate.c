/* Finds the daemon. */
#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "client/include/runtime_dir.h"
#include "client/lib/internal.h"

int locate_socket(const char *folder, const char *name, int type)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    int folder_fd = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (folder_fd < 0)
        return -errno;
    /* By way of the descriptor where the path is too long for a socket's address. */
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name) >=
        (int)sizeof address.sun_path)
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s", folder_fd, name);
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0), result = fd;
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        result = -errno;
    if (result < 0 && fd >= 0)
        close(fd);
    close(folder_fd);
    return result;
}

/* The folder may be under /tmp, where anyone could have made it. */
static int connect_to_own(char *folder, size_t folder_bytes)
{
    struct stat status;
    own_runtime_dir(folder, folder_bytes);
    return stat(folder, &status) == 0 && status.st_uid == geteuid()
               ? locate_socket(folder, DATA_SOCKET_NAME, SOCK_SEQPACKET)
               : -ENOENT;
}

int locate_connect(const char *runtime_dir, char *folder, size_t folder_bytes)
{
    if (!runtime_dir || !*runtime_dir)
        runtime_dir = getenv("ECHOD_DIR");
    bool named = runtime_dir && *runtime_dir;
    int fd = named ? -ENOENT : connect_to_own(folder, folder_bytes);
    if (fd >= 0)
        return fd;
    if ((size_t)snprintf(folder, folder_bytes, "%s", named ? runtime_dir : SYSTEM_RUNTIME_DIR) >=
        folder_bytes)
        return client_fail(ENAMETOOLONG, "%.200s: %m", folder);
    fd = locate_socket(folder, DATA_SOCKET_NAME, SOCK_SEQPACKET);
    if (fd >= 0)
        return fd;
    if (fd == -EACCES)
        return client_fail(EACCES,
                           "%s/" DATA_SOCKET_NAME
                           ": %m: ask to join that socket's group (echod, for the service) and log "
                           "in again, or start your own daemon with `echod &`",
                           folder);
    return client_fail(-fd,
                       "no daemon is running at %s/" DATA_SOCKET_NAME " (%m); start one with "
                       "`echod%s%s &`, or point ECHOD_DIR at the runtime directory of another",
                       folder, named ? " --runtime-dir " : "", named ? folder : "");
}

int echod_find_daemon(const char *runtime_dir, char *out, size_t out_bytes)
{
    int fd = locate_connect(runtime_dir, out, out_bytes);
    if (fd < 0)
        return fd;
    close(fd);
    return 0;
}
