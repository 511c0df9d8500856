#include "daemon/process/sockets.h"

#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "base/file.h"
#include "client/include/protocol.h"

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

static int listen_at(const struct sockets *sockets, const struct options *options, const char *name,
                     int type, int *fd, struct error *err)
{
    const char *folder = options->runtime_dir;
    const struct group *group = *options->group ? getgrnam(options->group) : NULL;
    if (*options->group && !group)
        return fail(err, EINVAL, "group: this machine has no group \"%s\"", options->group);
    unlinkat(sockets->folder_fd, name, 0); /* that of a daemon that was killed */
    /* By way of the descriptor where the path is too long for a socket's address. */
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (snprintf(address.sun_path, sizeof address.sun_path, "%s/%s", folder, name) >=
        (int)sizeof address.sun_path)
        snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/%s",
                 sockets->folder_fd, name);
    *fd = socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || bind(*fd, (struct sockaddr *)&address, sizeof address) < 0 ||
        (group && fchownat(sockets->folder_fd, name, (uid_t)-1, group->gr_gid, 0) < 0) ||
        fchmodat(sockets->folder_fd, name, group ? 0660 : 0600, 0) < 0 ||
        listen(*fd, SOMAXCONN) < 0)
        return fail(err, errno, "%s/%s: cannot listen: %m", folder, name);
    return 0;
}

static int listen_on_tcp(const char *where, int *fd, struct error *err)
{
    char host[256];
    struct addrinfo *found;
    const char *port = strrchr(where, ':');
    int brackets = port && *where == '[' && port[-1] == ']';
    snprintf(host, sizeof host, "%.*s", port ? (int)(port - where) - 2 * brackets : 0,
             where + brackets);
    int result = getaddrinfo(
        *host ? host : "127.0.0.1", port ? port + 1 : where,
        &(struct addrinfo){ .ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM }, &found);
    if (result)
        return fail(err, EINVAL, "listen: %s: %s", where, gai_strerror(result));
    *fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (*fd < 0 || setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(*fd, found->ai_addr, found->ai_addrlen) < 0 || listen(*fd, SOMAXCONN) < 0)
        result = fail(err, errno, "listen: %s: %m", where);
    freeaddrinfo(found);
    return result;
}

static void adopt(struct sockets *sockets, int fd)
{
    int family = 0, type = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof family });
    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof type });
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    sockets->inherited |= family == AF_UNIX;
    *(family != AF_UNIX     ? &sockets->tcp_fd
      : type == SOCK_STREAM ? &sockets->api_fd
                            : &sockets->data_fd) = fd;
}

int sockets_open(struct sockets *sockets, const struct options *options, int passed,
                 struct error *err)
{
    const char *folder = options->runtime_dir;
    int code = -file_make_folders(folder, 0755);
    if (code)
        return fail(err, code,
                    "%s: cannot make the runtime directory: %m; choose another with --runtime-dir",
                    folder);
    for (int i = 0; i < passed; i++)
        adopt(sockets, STDERR_FILENO + 1 + i);
    TRY(lock_folder(folder, &sockets->folder_fd, err));
    if (sockets->tcp_fd < 0 && *options->listen)
        TRY(listen_on_tcp(options->listen, &sockets->tcp_fd, err));
    if (sockets->data_fd < 0)
        TRY(listen_at(sockets, options, DATA_SOCKET_NAME, SOCK_SEQPACKET, &sockets->data_fd, err));
    return sockets->api_fd < 0
               ? listen_at(sockets, options, API_SOCKET_NAME, SOCK_STREAM, &sockets->api_fd, err)
               : 0;
}

void sockets_url(const struct sockets *sockets, bool secure, char *out, size_t out_bytes)
{
    struct sockaddr_storage address = { 0 };
    socklen_t length = sizeof address;
    char host[64], port[8];
    if (getsockname(sockets->tcp_fd, (struct sockaddr *)&address, &length) < 0 ||
        getnameinfo((struct sockaddr *)&address, length, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV))
        return;
    bool any = !strcmp(host, "0.0.0.0") || !strcmp(host, "::"),
         brackets = !any && strchr(host, ':');
    snprintf(out, out_bytes, "http%s://%s%s%s:%s", secure ? "s" : "", brackets ? "[" : "",
             any ? "localhost" : host, brackets ? "]" : "", port);
}

void sockets_unlink(const struct sockets *sockets)
{
    if (sockets->folder_fd < 0 || sockets->inherited)
        return;
    unlinkat(sockets->folder_fd, API_SOCKET_NAME, 0);
    unlinkat(sockets->folder_fd, DATA_SOCKET_NAME, 0);
}

void sockets_close(struct sockets *sockets)
{
    close_fd(&sockets->api_fd);
    close_fd(&sockets->data_fd);
    close_fd(&sockets->tcp_fd);
    close_fd(&sockets->folder_fd);
    *sockets = (struct sockets){ -1, -1, -1, -1, false };
}
