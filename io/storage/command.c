/* pipe:COMMAND. One that fails is run again, and what it had already given is passed over. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>

#include "base/location.h"
#include "base/log.h"
#include "io/storage/input.h"

#define FIRST_RETRY_NS (200 * MILLISECOND)
#define SILENCE_NS (60 * SECOND)
enum { MAX_ATTEMPTS = 5, POLL_MS = 50, NOT_FOUND_STATUS = 127 };

struct command {
    struct input input;
    const char *text, *shown;
    pid_t pid;             /* 0 while it isn't running */
    struct pollfd ends[2]; /* its output and its complaints */
    uint64_t produced;
    unsigned failures;
    bool finished;
    char complaint[300];
};

/* In a group of its own, so that all of a pipeline can be ended. */
static int spawn(struct command *command, int output, int complaints)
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
                : posix_spawn(&command->pid, "/bin/sh", &actions, &attributes,
                              (char *[]){ "sh", "-c", (char *)command->text, NULL }, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return code;
}

static int start(struct command *command, struct error *err)
{
    int output[2] = { -1, -1 }, complaints[2] = { -1, -1 };
    int code = pipe2(output, O_CLOEXEC) < 0 || pipe2(complaints, O_CLOEXEC) < 0
                   ? errno
                   : spawn(command, output[1], complaints[1]);
    close_fd(&output[1]);
    close_fd(&complaints[1]);
    command->ends[0] = (struct pollfd){ output[0], POLLIN, 0 };
    command->ends[1] = (struct pollfd){ complaints[0], POLLIN, 0 };
    command->produced = 0;
    command->complaint[0] = '\0';
    return code ? fail(err, code, "cannot run the command: %m") : 0;
}

static void close_end(struct pollfd *end)
{
    close_fd(&end->fd);
    end->fd = -1;
}

static void end_run(struct command *command)
{
    close_end(&command->ends[0]);
    close_end(&command->ends[1]);
    if (command->pid) {
        kill(-command->pid, SIGKILL);
        waitpid(command->pid, NULL, 0);
    }
    command->pid = 0;
}

/* Keeps the last whole words that it wrote. */
static void hear_complaint(struct command *command)
{
    char text[4096];
    size_t had = strlen(command->complaint);
    ssize_t got =
        read(command->ends[1].fd, mempcpy(text, command->complaint, had), sizeof text - had - 1);
    if (got <= 0) {
        close_end(&command->ends[1]);
        return;
    }
    size_t length = had + (size_t)got, from = length - MIN(length, sizeof command->complaint - 1);
    text[length] = '\0';
    from += from ? strcspn(text + from, " \n") : 0;
    memcpy(command->complaint, text + from, length - from + 1);
}

static int judge_exit(struct command *command, int status, struct error *err)
{
    command->pid = 0;
    command->finished = !status && command->produced >= command->input.offset;
    if (command->finished)
        return 0;
    if (WEXITSTATUS(status) == NOT_FOUND_STATUS)
        command->failures = MAX_ATTEMPTS;
    AUTO_FREE char *said = location_redact_urls(command->complaint);
    return fail(err, EIO, "the command ended with %s %d after %ju bytes: %s",
                WIFEXITED(status) ? "status" : "signal",
                WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status),
                (uintmax_t)command->produced, said && *said ? said : "it gave no reason");
}

static ssize_t try_command(struct command *command, uint8_t *out, size_t length, struct error *err)
{
    if (!command->pid)
        TRY(start(command, err));
    for (int64_t warn_at = now_ns() + SILENCE_NS;;) {
        int status;
        TRY(input_check_stop(&command->input, err));
        struct pollfd ends[] = { command->ends[0], command->ends[1] };
        int ready = poll(ends, COUNT_OF(ends), ends[0].fd < 0 ? 1 : POLL_MS);
        if (now_ns() > warn_at) {
            log_warning("%s: the command has given nothing for a minute", command->shown);
            warn_at = INT64_MAX;
        }
        if (ready > 0 && ends[1].revents) {
            hear_complaint(command);
        } else if (command->ends[0].fd < 0 && waitpid(command->pid, &status, WNOHANG) > 0) {
            return judge_exit(command, status, err);
        }
        if (ready <= 0 || !ends[0].revents)
            continue;
        uint64_t behind = command->input.offset - command->produced;
        ssize_t got = read(command->ends[0].fd, out, behind ? MIN(length, behind) : length);
        if (got <= 0)
            close_end(&command->ends[0]);
        command->produced += (uint64_t)MAX(got, 0);
        if (got > 0 && !behind)
            return got;
    }
}

static ssize_t read_command(struct input *input, uint8_t *out, size_t length, struct error *err)
{
    struct command *command = CONTAINER_OF(input, struct command, input);
    while (!command->finished) {
        ssize_t got = try_command(command, out, length, err);
        if (got >= 0 || got == -ECANCELED || ++command->failures >= MAX_ATTEMPTS)
            return got;
        end_run(command);
        if (command->failures == 1)
            log_warning("%s: %s; trying again", command->shown, err->message);
        TRY(input_pause(input, FIRST_RETRY_NS << (command->failures - 1), err));
    }
    return 0;
}

static void close_command(struct input *input)
{
    struct command *command = CONTAINER_OF(input, struct command, input);
    end_run(command);
    free(command);
}

int command_open(const struct input_context *context, uint32_t file, struct input **out,
                 struct error *err)
{
    struct command *command = malloc(sizeof *command);
    if (!command)
        return fail_memory(err);
    *command =
        (struct command){ .input = { read_command, close_command, *context, UNKNOWN_SIZE, 0 },
                          .text = context->set->locations.items[file] + strlen(PIPE_PREFIX),
                          .shown = context->set->paths.items[file],
                          .ends = { { .fd = -1 }, { .fd = -1 } } };
    *out = &command->input;
    return 0;
}
