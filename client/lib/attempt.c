/* One try at attaching with a state. It never blocks, so that its caller decides how to wait. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "client/lib/internal.h"

struct attempt {
    char *state;
    struct session *session; /* null while the stream is being made */

    /* A new daemon knows only the streams of its config file, so others are made again. */
    int api_fd;
    char *post, reply[WIRE_TEXT_BYTES];
    size_t sent, received;
};

void attempt_end(struct echod_trainer *trainer)
{
    struct attempt *attempt = trainer->attempt;
    if (!attempt)
        return;
    if (attempt->session)
        session_drop(attempt->session);
    if (attempt->api_fd >= 0)
        close(attempt->api_fd);
    free(attempt->state);
    free(attempt->post);
    free(attempt);
    trainer->attempt = NULL;
}

static int connect_to(const struct echod_trainer *trainer, const char *name, int type)
{
    int socket = locate_socket(trainer->folder, name, type);
    return socket >= 0 ? socket
                       : client_fail(ECONNRESET, "no daemon is running in %s", trainer->folder);
}

static int open_session(struct echod_trainer *trainer)
{
    int socket = connect_to(trainer, DATA_SOCKET_NAME, SOCK_SEQPACKET);
    return socket < 0 ? socket : session_new(socket, &trainer->attempt->session);
}

int attempt_begin(struct echod_trainer *trainer, const char *state)
{
    attempt_end(trainer);
    struct attempt *attempt = trainer->attempt = calloc(1, sizeof *attempt);
    if (!attempt)
        return client_fail(ENOMEM, "%m");
    attempt->api_fd = -1;
    attempt->state = strdup(state);
    int result = attempt->state ? open_session(trainer) : client_fail(ENOMEM, "%m");
    if (result < 0)
        attempt_end(trainer);
    return result;
}

static int begin_post(struct echod_trainer *trainer)
{
    struct attempt *attempt = trainer->attempt;
    char head[100];
    int definition = trainer->session->definition_fd;
    snprintf(head, sizeof head, "POST /v1/streams HTTP/1.0\r\nContent-Length: %jd\r\n\r\n",
             (intmax_t)lseek(definition, 0, SEEK_END));
    session_drop(attempt->session);
    attempt->session = NULL;
    if (!(attempt->post = resume_read_between(head, definition, "")))
        return client_fail(ENOMEM, "cannot read the stream's settings: %m");
    attempt->api_fd = connect_to(trainer, API_SOCKET_NAME, SOCK_STREAM);
    return attempt->api_fd < 0 ? attempt->api_fd : -EAGAIN;
}

/* Returns 0 once the reply has ended, or has filled its buffer. */
static int exchange(struct attempt *attempt)
{
    ssize_t moved = 1;
    while (moved > 0) {
        const char *unsent = attempt->post + attempt->sent;
        size_t room = sizeof attempt->reply - 1 - attempt->received;
        if (!room)
            return 0;
        moved = *unsent
                    ? send(attempt->api_fd, unsent, strlen(unsent), MSG_DONTWAIT | MSG_NOSIGNAL)
                    : recv(attempt->api_fd, attempt->reply + attempt->received, room, MSG_DONTWAIT);
        if (moved > 0)
            *(*unsent ? &attempt->sent : &attempt->received) += (size_t)moved;
    }
    return moved < 0 && errno == EAGAIN ? -EAGAIN : 0;
}

static const char *after(const char *text, const char *mark)
{
    const char *found = strstr(text, mark);
    return found ? found + strlen(mark) : "";
}

static int finish_post(struct echod_trainer *trainer)
{
    const char *reply = trainer->attempt->reply, *status = after(reply, " ");
    const char *message = after(reply, "\"message\": "), *name = after(reply, "\"name\": \"");
    if (!*status)
        return client_fail(ECONNRESET, "the daemon has gone away; see its log");
    if (*status != '2')
        return client_fail(EIO, "the restarted daemon can't make the stream again: %.*s",
                           (int)strcspn(message, "\n"), message);
    /* The name that a daemon gives to a stream depends on the others that it has. */
    if (*name)
        snprintf(trainer->request.stream, sizeof trainer->request.stream, "%.*s",
                 (int)strcspn(name, "\""), name);
    return open_session(trainer);
}

static int advance(struct echod_trainer *trainer)
{
    struct attempt *attempt = trainer->attempt;
    int result = 0;
    if (!attempt->session && (result = exchange(attempt)) == 0)
        result = finish_post(trainer);
    if (result < 0)
        return result;
    struct attach_message request = trainer->request;
    request.flags |= ATTACH_REPLACING;
    result = session_greet(attempt->session, &request, attempt->state);
    if (result == -ENOENT && !attempt->post)
        return begin_post(trainer);
    /* The daemon that made the stream has been replaced in its turn. */
    if (result == -ENOENT)
        return client_fail(ECONNRESET, "the daemon has gone away; see its log");
    if (result == 0) {
        trainer_adopt(trainer, attempt->session);
        attempt->session = NULL;
    }
    return result == -ERESTART ? -ECONNRESET : result;
}

int attempt_advance(struct echod_trainer *trainer)
{
    int result = advance(trainer);
    if (result != -EAGAIN)
        attempt_end(trainer);
    return result;
}

struct pollfd attempt_awaits(const struct attempt *attempt)
{
    if (attempt->session)
        return session_awaits(attempt->session);
    return (struct pollfd){ attempt->api_fd, attempt->post[attempt->sent] ? POLLOUT : POLLIN, 0 };
}

bool attempt_was_answered(const struct attempt *attempt)
{
    return attempt->post != NULL;
}
