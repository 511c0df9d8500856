#include "io/storage/remote/shell.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "io/storage/remote/retry.h"

#define CAPTURE_NS (60 * SECOND)
enum { POLL_MS = 50 };

static int spawn(const char *command, char *const *environment, pid_t *pid, int output,
                 int complaints)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t all;
    sigfillset(&all);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
    int code = posix_spawn_file_actions_init(&actions);
    code = code ? code : posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    code = code ? code : posix_spawn_file_actions_adddup2(&actions, complaints, STDERR_FILENO);
    code = code
               ? code
               : posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    code = code ? code
                : posix_spawn(pid, "/bin/sh", &actions, &attributes,
                              (char *[]){ "sh", "-c", (char *)command, NULL }, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return code;
}

int shell_start(const char *command, char *const *environment, pid_t *pid, int *output,
                int *complaints, struct error *err)
{
    int out[2] = { -1, -1 }, errors[2] = { -1, -1 };
    int code = pipe2(out, O_CLOEXEC) < 0 || pipe2(errors, O_CLOEXEC) < 0
                   ? errno
                   : spawn(command, environment, pid, out[1], errors[1]);
    close_fd(&out[1]);
    close_fd(&errors[1]);
    *output = out[0];
    *complaints = errors[0];
    return code ? fail(err, code, "cannot run the command: %m") : 0;
}

void shell_end(pid_t pid)
{
    kill(-pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

int shell_capture(const char *command, char *const *environment, const atomic_bool *stop, char *out,
                  size_t out_bytes, struct error *err)
{
    pid_t pid = 0;
    AUTO_CLOSE int output = -1, complaints = -1;
    TRY(shell_start(command, environment, &pid, &output, &complaints, err));
    struct pollfd ends[] = { { output, POLLIN, 0 }, { complaints, POLLIN, 0 } };
    size_t length = 0;
    int status = 0;
    for (int64_t end = now_ns() + CAPTURE_NS;
         ends[0].fd >= 0 || waitpid(pid, &status, WNOHANG) <= 0;) {
        if (stop_check(stop, err) < 0 || now_ns() > end) {
            shell_end(pid);
            return now_ns() > end ? fail(err, EIO, "it did not end within a minute") : -ECANCELED;
        }
        if (poll(ends, COUNT_OF(ends), ends[0].fd < 0 ? 1 : POLL_MS) <= 0)
            continue;
        char dropped[1024];
        if (ends[1].revents && read(complaints, dropped, sizeof dropped) <= 0)
            ends[1].fd = -1;
        ssize_t got = ends[0].revents ? read(output, out + length, out_bytes - 1 - length) : 0;
        if (ends[0].revents && got <= 0)
            ends[0].fd = -1;
        length += (size_t)MAX(got, 0);
    }
    out[length] = '\0';
    return status ? fail(err, EIO, "it ended with %s %d", WIFEXITED(status) ? "status" : "signal",
                         WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status))
                  : 0;
}
