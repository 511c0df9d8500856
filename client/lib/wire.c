/* Sends and receives the protocol's messages. */
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>

#include "client/lib/internal.h"

int64_t wire_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

/* A failure means that the daemon has gone, which the next receive reports. */
void wire_send(int socket, const void *message, size_t bytes)
{
    while (send(socket, message, bytes, MSG_NOSIGNAL) < 0 && errno == EINTR)
        continue;
}

static int receive_now(int socket, union message *message, int *fd)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof *fd)];
    } control;
    struct iovec data = { message, sizeof *message };
    struct msghdr header = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control
    };
    memset(message, 0, sizeof *message);
    ssize_t got = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A reset is reported once, ahead of the messages that are still there to read. */
    if (got < 0 && errno == ECONNRESET)
        return receive_now(socket, message, fd);
    if (got <= 0)
        return got < 0 && errno == EAGAIN ? -EAGAIN : -ECONNRESET;
    if (header.msg_controllen >= CMSG_LEN(sizeof *fd) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    if (message->type == MESSAGE_ERROR || message->type == MESSAGE_BAD_SAMPLE)
        message->text.text[sizeof message->text.text - 1] = '\0';
    return 0;
}

int wire_receive(int socket, int64_t deadline, union message *message, int *fd)
{
    int result;
    *fd = -1;
    while ((result = receive_now(socket, message, fd)) == -EAGAIN) {
        int64_t left = deadline - wire_now();
        if (deadline >= 0 && left <= 0)
            return -ETIMEDOUT;
        struct timespec timeout = { left / SECOND, left % SECOND };
        if (ppoll(&(struct pollfd){ socket, POLLIN, 0 }, 1, deadline < 0 ? NULL : &timeout, NULL) <
            0)
            return -EINTR;
    }
    return result;
}
