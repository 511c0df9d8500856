/* pipe:COMMAND. One that fails is run again, and what it had already given is passed over. */
#include <poll.h>
#include <string.h>
#include <sys/wait.h>

#include "base/location.h"
#include "base/log.h"
#include "io/storage/input.h"
#include "io/storage/remote/retry.h"
#include "io/storage/remote/shell.h"

#define FIRST_RETRY_NS (200 * MILLISECOND)
#define SILENCE_NS (60 * SECOND)
enum { MAX_ATTEMPTS = 5, POLL_MS = 50, NOT_FOUND_STATUS = 127 };

struct command {
    struct input input;
    const char *text, *shown;
    pid_t pid;             /* 0 while it isn't running */
    struct pollfd ends[2]; /* its output and its complaints */
    uint64_t produced;
    struct retry retry;
    bool finished, hopeless;
    char complaint[300];
};

static int start(struct command *command, struct error *err)
{
    command->produced = 0;
    command->complaint[0] = '\0';
    return shell_start(command->text, environ, &command->pid, &command->ends[0].fd,
                       &command->ends[1].fd, err);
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
    if (command->pid)
        shell_end(command->pid);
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
    command->hopeless = WEXITSTATUS(status) == NOT_FOUND_STATUS;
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
        TRY(stop_check(command->retry.stop, err));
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
        if (got >= 0 || got == -ECANCELED || command->hopeless)
            return got;
        end_run(command);
        TRY(retry_wait(&command->retry, 0, err));
    }
    return 0;
}

static void close_command(struct input *input)
{
    struct command *command = CONTAINER_OF(input, struct command, input);
    end_run(command);
    free(command);
}

int command_open(const struct file_ref *ref, struct input **out, struct error *err)
{
    struct command *command = malloc(sizeof *command);
    if (!command)
        return fail_memory(err);
    *command =
        (struct command){ .input = { read_command, close_command, ref->context, UNKNOWN_SIZE, 0 },
                          .text = ref->location + strlen(PIPE_PREFIX),
                          .shown = ref->shown,
                          .retry = { .shown = ref->shown,
                                     .stop = ref->context.stop,
                                     .first_pause_ns = FIRST_RETRY_NS,
                                     .most_attempts = MAX_ATTEMPTS },
                          .ends = { { -1, POLLIN, 0 }, { -1, POLLIN, 0 } } };
    *out = &command->input;
    return 0;
}
