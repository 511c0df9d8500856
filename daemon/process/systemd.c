#include "daemon/process/systemd.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

static struct {
    struct sockaddr_un address;
    socklen_t address_bytes;
    int fd;
    int64_t watchdog_ns;
    struct loop *loop;
    struct timer watchdog;
} manager = { .fd = -1 };

static int64_t take_number(const char *name)
{
    const char *text = getenv(name);
    int64_t number = text ? strtoll(text, NULL, 10) : 0;
    unsetenv(name);
    return number;
}

int systemd_init(void)
{
    const char *path = getenv("NOTIFY_SOCKET");
    if (path && (*path == '/' || *path == '@') && strlen(path) < sizeof manager.address.sun_path) {
        manager.address.sun_family = AF_UNIX;
        memcpy(manager.address.sun_path, path, strlen(path));
        manager.address.sun_path[0] = *path == '@' ? '\0' : '/';
        manager.address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path));
        manager.fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    }
    unsetenv("NOTIFY_SOCKET");
    int64_t watched = take_number("WATCHDOG_PID"), microseconds = take_number("WATCHDOG_USEC");
    manager.watchdog_ns = !watched || watched == getpid() ? microseconds * 1000 : 0;
    int64_t sockets = take_number("LISTEN_FDS");
    return take_number("LISTEN_PID") == getpid() ? (int)sockets : 0;
}

void systemd_notify(const char *state)
{
    if (manager.fd >= 0)
        sendto(manager.fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&manager.address,
               manager.address_bytes);
}

static void reassure(struct timer *timer)
{
    systemd_notify("WATCHDOG=1");
    timer_request(loop_timers(manager.loop), timer, now_ns() + manager.watchdog_ns / 3);
}

void systemd_start_watchdog(struct loop *loop)
{
    manager.loop = loop;
    timer_init(&manager.watchdog, reassure);
    if (manager.watchdog_ns > 0)
        reassure(&manager.watchdog);
}
