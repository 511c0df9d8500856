#include "daemon/session/connection.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "base/text.h"
#include "daemon/flow/stream.h"
#include "daemon/session/job.h"
#include "daemon/session/replay.h"

#define MAX_BACKLOG_BYTES (16 * MIB)
#define MAX_STATE_BYTES (16 * MIB)
#define ACCEPT_PAUSE_NS (100 * MILLISECOND)
#define FOLLOWING_NS (10 * MILLISECOND)
/* Of all states that are on their way in. */
#define MAX_PENDING_BYTES (256 * MIB)
enum { MESSAGES_AT_ONCE = 32, MAX_TRAINERS = 1024 };

/* A message that the socket had no room for. */
struct unsent {
    struct list link;
    int fd;
    size_t bytes;
    uint8_t message[];
};

struct connection {
    struct list link;
    struct daemon *daemon;
    struct watch watch;
    pid_t pid;
    uid_t user;
    struct feed *feed; /* null until attached */
    bool refused, over;
    char *state; /* the parts that have come so far */
    size_t state_bytes, state_capacity;
    struct attach_message asked;
    struct replay *replay; /* that the attachment waits for */
    struct timer replay_slice;
    bool follows; /* an earlier connection replays the same */
    struct list backlog;
    size_t backlog_bytes;

    uint32_t *segments; /* that the trainer has mapped */
    size_t segment_count, segment_capacity;
    uint64_t segments_freed; /* the store's count when those were last checked */
};

pid_t connection_pid(const struct connection *connection)
{
    return connection->pid;
}

uid_t connection_user(const struct connection *connection)
{
    return connection->user;
}

/* The handler sees the hang-up and closes the connection, which isn't safe from everywhere. */
static void hang_up(struct connection *connection)
{
    shutdown(connection->watch.fd, SHUT_RDWR);
}

/* Returns false if the message has to wait. */
static bool try_to_send(struct connection *connection, const void *message, size_t bytes, int fd)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof fd)];
    } control;
    struct iovec data = { (void *)message, bytes };
    struct msghdr header = { .msg_iov = &data, .msg_iovlen = 1 };
    if (fd >= 0) {
        memset(&control, 0, sizeof control);
        control.header.cmsg_len = CMSG_LEN(sizeof fd);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        header.msg_control = &control;
        header.msg_controllen = sizeof control;
    }
    if (sendmsg(connection->watch.fd, &header, MSG_NOSIGNAL) >= 0)
        return true;
    if (errno == EAGAIN)
        return false;
    hang_up(connection);
    return true;
}

void connection_send(struct connection *connection, const void *message, size_t bytes, int fd)
{
    if (list_empty(&connection->backlog) && try_to_send(connection, message, bytes, fd))
        return;
    struct unsent *unsent =
        connection->backlog_bytes < MAX_BACKLOG_BYTES ? malloc(sizeof *unsent + bytes) : NULL;
    if (!unsent) {
        hang_up(connection);
        return;
    }
    unsent->fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, 0);
    unsent->bytes = bytes;
    memcpy(unsent->message, message, bytes);
    if (list_empty(&connection->backlog))
        loop_watch(connection->daemon->loop, &connection->watch, EPOLLIN | EPOLLOUT);
    list_append(&connection->backlog, &unsent->link);
    connection->backlog_bytes += sizeof *unsent + bytes;
}

static void forget_unsent(struct connection *connection, struct unsent *unsent)
{
    connection->backlog_bytes -= sizeof *unsent + unsent->bytes;
    list_remove(&unsent->link);
    close_fd(&unsent->fd);
    free(unsent);
}

static void send_backlog(struct connection *connection)
{
    LIST_EACH (struct unsent, unsent, &connection->backlog, link) {
        if (!try_to_send(connection, unsent->message, unsent->bytes, unsent->fd))
            return;
        forget_unsent(connection, unsent);
    }
    loop_watch(connection->daemon->loop, &connection->watch, EPOLLIN);
}

static void send_text(struct connection *connection, struct text_message *message, const char *text)
{
    snprintf(message->text, sizeof message->text, "%s", text);
    connection_send(connection, message,
                    offsetof(struct text_message, text) + strlen(message->text) + 1, -1);
}

void connection_send_error(struct connection *connection, const struct error *err)
{
    send_text(connection, &(struct text_message){ .type = MESSAGE_ERROR, .code = err->code },
              err->message);
}

static void share_segment(struct connection *connection, const struct store_segment *segment)
{
    for (size_t i = connection->segment_count; i--;)
        if (connection->segments[i] == segment->id)
            return;
    if (!ARRAY_RESERVE(connection->segments, connection->segment_capacity,
                       connection->segment_count + 1)) {
        hang_up(connection);
        return;
    }
    connection->segments[connection->segment_count++] = segment->id;
    struct segment_message message = { MESSAGE_SEGMENT, segment->id, segment->bytes };
    connection_send(connection, &message, sizeof message, segment->fd);
}

/* A segment's pages come free only when the trainers have unmapped it too. */
static void recall_segments(struct connection *connection)
{
    struct store *store = connection->feed->stream->store;
    uint64_t freed = store_usage(store).segments_freed;
    for (size_t i = connection->segment_count; freed != connection->segments_freed && i--;) {
        struct segment_message message = { MESSAGE_SEGMENT_GONE, connection->segments[i], 0 };
        if (store_has_segment(store, message.id))
            continue;
        connection_send(connection, &message, sizeof message, -1);
        connection->segments[i] = connection->segments[--connection->segment_count];
    }
    connection->segments_freed = freed;
}

void connection_send_batch(struct connection *connection, const struct batch *batch, uint32_t slot,
                           uint32_t seeks)
{
    if (connection->feed->direct) {
        recall_segments(connection);
        for (uint32_t i = 0; i < batch->row_count; i++)
            if (batch->rows[i].render.pinned)
                share_segment(connection, batch->rows[i].render.pinned->segment);
    }
    LIST_EACH (const struct bad_sample, bad, &batch->bad, link)
        send_text(connection,
                  &(struct text_message){ .type = MESSAGE_BAD_SAMPLE, .sample = bad->sample },
                  bad->message);
    struct batch_message message = { MESSAGE_BATCH,
                                     slot,
                                     (uint32_t)batch->counts.delivered,
                                     seeks,
                                     batch->step,
                                     feed_samples(connection->feed),
                                     feed_epoch_steps(connection->feed) };
    connection_send(connection, &message, sizeof message, -1);
}

static void forget_request(struct connection *connection)
{
    timer_cancel(&connection->replay_slice);
    replay_free(connection->replay);
    free(connection->state);
    connection->daemon->pending_state_bytes -= connection->state_bytes;
    connection->replay = NULL;
    connection->state = NULL;
    connection->state_bytes = connection->state_capacity = 0;
}

static void conclude(struct connection *connection, int result, const struct error *err)
{
    if (result == JOB_NEEDS_REPLAY) {
        timer_request(connection->daemon->loop, &connection->replay_slice,
                      connection->follows ? now_ns() + FOLLOWING_NS : 0);
        return;
    }
    forget_request(connection);
    connection->refused = result < 0;
    if (result < 0)
        connection_send_error(connection, err);
}

static int try_to_attach(struct connection *connection, struct error *err)
{
    size_t trainers = 0;
    LIST_EACH (const struct connection, other, &connection->daemon->connections, link)
        trainers += other->feed && other->feed->job;
    if (connection->asked.version != PROTOCOL_VERSION)
        return fail(
            err, EPROTO,
            "the client speaks protocol version %u, and this daemon version %d; upgrade the "
            "older one",
            connection->asked.version, PROTOCOL_VERSION);
    if (trainers >= MAX_TRAINERS)
        return fail(err, EBUSY, "the daemon has its limit of %d trainers; close some loaders",
                    MAX_TRAINERS);
    return job_attach(connection->daemon, connection, &connection->asked, connection->state,
                      &connection->replay, &connection->feed, err);
}

/* A job's ranks bring the same state. The first replays it, and the others then find the job. */
static void replay_slice(struct timer *timer)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, replay_slice);
    struct error err;
    bool followed = connection->follows;
    LIST_EACH (const struct connection, other, &connection->daemon->connections, link) {
        connection->follows = other != connection;
        if (other->replay && other->replay->state.lineage == connection->replay->state.lineage)
            break;
    }
    int result = connection->follows ? 0 : replay_advance(connection->replay, &err);
    if (result == 0)
        result = !connection->follows && (followed || replay_is_done(connection->replay))
                     ? try_to_attach(connection, &err)
                     : JOB_NEEDS_REPLAY;
    conclude(connection, result, &err);
}

static void attach(struct connection *connection, struct attach_message *message)
{
    struct error err;
    message->stream[sizeof message->stream - 1] = '\0';
    message->job[sizeof message->job - 1] = '\0';
    message->echo[sizeof message->echo - 1] = '\0';
    connection->asked = *message;
    conclude(connection, try_to_attach(connection, &err), &err);
}

static void add_to_state(struct connection *connection, const struct text_message *part)
{
    size_t length = strnlen(part->text, sizeof part->text),
           total = connection->state_bytes + length;
    struct error err;
    if (connection->refused)
        return;
    if (total > MAX_STATE_BYTES) {
        error_set(&err, EMSGSIZE, "state: larger than the limit of %s",
                  text_size(MAX_STATE_BYTES).text);
        conclude(connection, error_result(&err), &err);
        return;
    }
    if (connection->daemon->pending_state_bytes > MAX_PENDING_BYTES ||
        !ARRAY_RESERVE(connection->state, connection->state_capacity, total + 1)) {
        conclude(connection, fail_memory(&err), &err);
        return;
    }
    connection->daemon->pending_state_bytes += length;
    *(char *)mempcpy(connection->state + connection->state_bytes, part->text, length) = '\0';
    connection->state_bytes = total;
}

/* Returns false if the message breaks the protocol. */
static bool handle(struct connection *connection, union message *message)
{
    struct feed *feed = connection->feed;
    if (!feed) {
        if (connection->replay ||
            (message->type != MESSAGE_ATTACH && message->type != MESSAGE_STATE_PART))
            return false;
        if (message->type == MESSAGE_STATE_PART)
            add_to_state(connection, &message->text);
        else if (!connection->refused)
            attach(connection, &message->attach);
        return true;
    }
    switch (message->type) {
    case MESSAGE_TAKE:
        return feed_take(feed, &message->trainer);
    case MESSAGE_RELEASE:
        return feed_release(feed, message->trainer.slot);
    case MESSAGE_SEEK:
        return feed_seek(feed, message->trainer.step);
    case MESSAGE_WAITING:
        feed_note_waiting(feed);
        return true;
    case MESSAGE_LEAVE:
        feed_leave(feed);
        connection_send(connection, &(uint32_t){ MESSAGE_LEFT }, sizeof(uint32_t), -1);
        return true;
    default:
        return false;
    }
}

static void connection_close(struct connection *connection)
{
    if (connection->feed)
        feed_close(connection->feed);
    LIST_EACH (struct unsent, unsent, &connection->backlog, link)
        forget_unsent(connection, unsent);
    loop_unwatch(connection->daemon->loop, &connection->watch);
    close(connection->watch.fd);
    list_remove(&connection->link);
    daemon_note_use(connection->daemon);
    forget_request(connection);
    free(connection->segments);
    free(connection);
}

/* Returns false when the connection is over. */
static bool receive(struct connection *connection)
{
    for (unsigned i = 0; i < MESSAGES_AT_ONCE; i++) {
        union message message;
        memset(&message, 0, connection->feed ? sizeof message.trainer : sizeof message.attach);
        /* With no room for descriptors, the kernel closes any that come along. */
        ssize_t got = recv(connection->watch.fd, &message, sizeof message, 0);
        /* A trainer that dies with unread batches shows as a reset, ahead of its last messages. */
        if (got < 0 && errno == ECONNRESET)
            continue;
        if (got <= 0)
            return got < 0 && errno == EAGAIN;
        if (!handle(connection, &message)) {
            struct error err;
            error_set(&err, EPROTO, "the trainer (pid %d) broke the protocol with message type %u",
                      connection->pid, message.type);
            log_warning("%s", err.message);
            connection_send_error(connection, &err);
            return false;
        }
    }
    return true;
}

static void connection_ready(struct watch *watch, uint32_t events)
{
    struct connection *connection = CONTAINER_OF(watch, struct connection, watch);
    if (events & EPOLLOUT)
        send_backlog(connection);
    if (connection->over || !receive(connection))
        connection_close(connection);
}

void connections_catch_up(struct daemon *daemon)
{
    LIST_EACH (struct connection, connection, &daemon->connections, link) {
        if (!connection->over && !receive(connection)) {
            connection->over = true;
            hang_up(connection);
            if (connection->feed)
                feed_leave(connection->feed);
        }
    }
}

static void welcome_socket(struct daemon *daemon, int fd)
{
    struct connection *connection = calloc(1, sizeof *connection);
    struct ucred peer;
    socklen_t length = sizeof peer;
    if (!connection || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) < 0) {
        free(connection);
        close(fd);
        return;
    }
    connection->daemon = daemon;
    connection->watch = (struct watch){ fd, connection_ready };
    connection->pid = peer.pid;
    connection->user = peer.uid;
    list_init(&connection->backlog);
    timer_init(&connection->replay_slice, replay_slice);
    list_append(&daemon->connections, &connection->link);
    if (loop_watch(daemon->loop, &connection->watch, EPOLLIN) < 0)
        connection_close(connection);
}

static void accept_trainer(struct watch *watch, uint32_t events)
{
    (void)events;
    struct listener *listener = CONTAINER_OF(watch, struct listener, watch);
    int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0) {
        welcome_socket(listener->daemon, fd);
    } else if (errno != EAGAIN && errno != ECONNABORTED) {
        /* Out of descriptors, the socket stays readable and would spin the loop. */
        log_warning("cannot accept a trainer: %m");
        loop_watch(listener->daemon->loop, watch, 0);
        timer_request(listener->daemon->loop, &listener->resume, now_ns() + ACCEPT_PAUSE_NS);
    }
}

static void resume_accepting(struct timer *timer)
{
    struct listener *listener = CONTAINER_OF(timer, struct listener, resume);
    loop_watch(listener->daemon->loop, &listener->watch, EPOLLIN);
}

int listener_start(struct listener *listener, struct daemon *daemon, int fd, struct error *err)
{
    *listener = (struct listener){ .daemon = daemon, .watch = { fd, accept_trainer } };
    timer_init(&listener->resume, resume_accepting);
    int code = -loop_watch(daemon->loop, &listener->watch, EPOLLIN);
    return code ? fail(err, code, "cannot watch for trainers: %m") : 0;
}

void connections_close_all(struct daemon *daemon)
{
    LIST_EACH (struct connection, connection, &daemon->connections, link)
        connection_close(connection);
}
