/* Saving and loading a trainer's state, and attaching with it to a restarted daemon. */
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "client/lib/internal.h"

#define RETRY_NS (50 * MILLISECOND)

/* Returns `before`, the file's text and `after` as one string, or null. */
static char *read_between(const char *before, int fd, const char *after)
{
    struct stat status;
    if (fstat(fd, &status) < 0 || !status.st_size)
        return NULL;
    size_t length = (size_t)status.st_size;
    char *text = malloc(strlen(before) + length + strlen(after) + 1);
    char *middle = text ? stpcpy(text, before) : NULL;
    if (!text || pread(fd, middle, length, 0) != (ssize_t)length) {
        free(text);
        return NULL;
    }
    memcpy(middle + length, after, strlen(after) + 1);
    return text;
}

int echod_save_state(const struct echod_trainer *trainer, char **state)
{
    char step[40];
    snprintf(step, sizeof step, "{\"step\":%" PRIu64 ",", trainer->step);
    *state = read_between(step, trainer->session->journal_fd, "]}");
    return *state ? 0 : client_fail(ENOMEM, "cannot put the state together: %m");
}

static bool send_all(int socket, const char *text)
{
    for (size_t left = strlen(text); left;) {
        ssize_t sent = send(socket, text, left, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        text += sent < 0 ? 0 : sent;
        left -= sent < 0 ? 0 : (size_t)sent;
    }
    return true;
}

/* A new daemon knows only the streams of its config file. Waits while the source is indexed. */
static int make_stream_again(const struct echod_trainer *trainer)
{
    char head[100], reply[WIRE_TEXT_BYTES] = "";
    char *body = read_between("", trainer->session->definition_fd, "");
    if (!body)
        return client_fail(ENOMEM, "cannot read the stream's settings: %m");
    snprintf(head, sizeof head, "POST /v1/streams HTTP/1.0\r\nContent-Length: %zu\r\n\r\n",
             strlen(body));
    int socket = locate_socket(trainer->folder, API_SOCKET_NAME, SOCK_STREAM);
    ssize_t got = socket >= 0 && send_all(socket, head) && send_all(socket, body);
    for (size_t used = 0; got > 0 || (got < 0 && errno == EINTR); used += got < 0 ? 0 : (size_t)got)
        got = read(socket, reply + used, sizeof reply - 1 - used);
    free(body);
    if (socket >= 0)
        close(socket);

    const char *status = strchr(reply, ' '), *message = strstr(reply, "\"message\": ");
    if (!status)
        return -ECONNRESET;
    message = message ? message + strlen("\"message\": ") : "";
    return status[1] == '2'
               ? 0
               : client_fail(EIO, "the restarted daemon can't make the stream again: %.*s",
                             (int)strcspn(message, "\n"), message);
}

/* -ECONNRESET means that no daemon is there. */
static int attach_with(struct echod_trainer *trainer, const char *state)
{
    struct attach_message request = trainer->request;
    struct session *session;
    request.flags |= ATTACH_REPLACING;
    int socket = locate_socket(trainer->folder, DATA_SOCKET_NAME, SOCK_SEQPACKET);
    if (socket < 0)
        return client_fail(ECONNRESET, "no daemon is running in %s", trainer->folder);
    int result = session_open(socket, &request, state, &session);
    if (result == 0)
        trainer_adopt(trainer, session);
    return result == -ERESTART ? -ECONNRESET : result;
}

static int attach_again(struct echod_trainer *trainer, const char *state)
{
    int result = attach_with(trainer, state);
    if (result != -ENOENT)
        return result;
    result = make_stream_again(trainer);
    return result < 0 ? result : attach_with(trainer, state);
}

int echod_load_state(struct echod_trainer *trainer, const char *state)
{
    int result = trainer_check(trainer);
    return result < 0 ? result : attach_again(trainer, state);
}

void resume_note_loss(struct echod_trainer *trainer)
{
    struct timespec retry = { 0, RETRY_NS };
    trainer->lost_at = wire_now();
    epoll_ctl(trainer->poll_fd, EPOLL_CTL_DEL, trainer->session->fd, NULL);
    timerfd_settime(trainer->retry_fd, 0, &(struct itimerspec){ retry, retry }, NULL);
}

static int try_once(struct echod_trainer *trainer)
{
    char *state;
    uint64_t ticks;
    if (read(trainer->retry_fd, &ticks, sizeof ticks) < 0)
        return -ECONNRESET; /* the next try isn't due */
    int result = echod_save_state(trainer, &state);
    if (result == 0)
        result = attach_again(trainer, state);
    free(state);
    return result;
}

int resume_reconnect(struct echod_trainer *trainer, int64_t deadline)
{
    int result;
    while ((result = try_once(trainer)) == -ECONNRESET) {
        int64_t now = wire_now(),
                left = deadline < 0 || deadline - now > RETRY_NS ? RETRY_NS : deadline - now;
        if (now - trainer->lost_at >= trainer->reconnect_ns)
            return client_fail(
                ECONNRESET,
                "the daemon has gone away, and none came back in %s within %g seconds; "
                "see its log, and start it again",
                trainer->folder, (double)trainer->reconnect_ns / SECOND);
        if (left <= 0)
            return -ETIMEDOUT;
        if (ppoll(&(struct pollfd){ trainer->retry_fd, POLLIN, 0 }, 1,
                  &(struct timespec){ 0, left }, NULL) < 0)
            return -EINTR;
    }
    return result;
}

int echod_connected(const struct echod_trainer *trainer)
{
    return !trainer->lost_at;
}
