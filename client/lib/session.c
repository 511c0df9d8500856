/* One connection to a daemon, and the memory that it has shared. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "client/lib/internal.h"

#define LEAVE_WAIT_NS (2 * SECOND)

static int map(struct echod_memory *memory, int fd, size_t bytes, bool writable)
{
    static atomic_uint_fast64_t last_id;
    void *start = mmap(NULL, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, fd, 0);
    if (start == MAP_FAILED)
        return client_fail(fd < 0 ? EMFILE : errno, "cannot map the daemon's memory: %m");
    *memory = (struct echod_memory){ start, bytes, ++last_id, writable };
    return 0;
}

int session_add_segment(struct session *session, const struct segment_message *message, int fd)
{
    struct segment added = { .id = message->id };
    int result = map(&added.memory, fd, message->bytes, false);
    if (result < 0)
        return result;
    sessions_lock();
    struct segment *segments =
        realloc(session->segments, (session->segment_count + 1) * sizeof *segments);
    if (segments) {
        session->segments = segments;
        segments[session->segment_count++] = added;
    }
    sessions_unlock();
    if (!segments)
        munmap(added.memory.start, added.memory.bytes);
    return segments ? 0 : client_fail(ENOMEM, "%m");
}

void session_remove_segment(struct session *session, uint32_t id)
{
    sessions_lock();
    for (size_t i = 0; i < session->segment_count; i++) {
        if (session->segments[i].id == id) {
            munmap(session->segments[i].memory.start, session->segments[i].memory.bytes);
            session->segments[i] = session->segments[--session->segment_count];
            break;
        }
    }
    sessions_unlock();
}

void session_drop(struct session *session)
{
    if (atomic_fetch_sub(&session->references, 1) > 1)
        return;
    sessions_lock();
    sessions_remove(session);
    close_if_open(&session->fd);
    sessions_unlock();

    while (session->segment_count)
        session_remove_segment(session, session->segments[0].id);
    if (session->ring.start)
        munmap(session->ring.start, session->ring.bytes);
    for (unsigned i = 0; i < WIRE_MAX_SLOTS; i++)
        batch_free(&session->batches[i]);
    close_if_open(&session->journal_fd);
    close_if_open(&session->grant.fd);
    close_if_open(&session->definition_fd);
    bad_samples_clear(&session->bad);
    free(session->segments);
    free(session);
}

void session_tell(const struct session *session, struct trainer_message message)
{
    if (session->fd >= 0)
        wire_send(session->fd, &message, sizeof message);
}

static int accept_welcome(struct session *session, const struct welcome_message *welcome,
                          int ring_fd)
{
    if (welcome->slot_count > WIRE_MAX_SLOTS || welcome->field_count > WIRE_MAX_FIELDS)
        return client_fail(EPROTO, "the daemon's greeting makes no sense; upgrade libechod");
    session->welcome = *welcome;
    for (uint32_t i = 0; i < welcome->slot_count; i++)
        if (batch_allocate(&session->batches[i], session) < 0)
            return -ENOMEM;
    sessions_lock();
    int result = map(&session->ring, ring_fd, welcome->slot_count * welcome->slot_bytes, true);
    sessions_unlock();
    return result;
}

static int receive_welcome(struct session *session)
{
    int result = 0;
    while (result == 0 && !session->ring.start) {
        union message message;
        int fd;
        result = wire_receive(session->fd, 0, &message, &fd);
        if (result == -ECONNRESET)
            return client_fail(ECONNRESET, "the daemon has gone away; see its log");
        if (result < 0)
            return -EAGAIN;
        if (message.type == MESSAGE_JOURNAL || message.type == MESSAGE_DEFINITION) {
            *(message.type == MESSAGE_JOURNAL ? &session->journal_fd : &session->definition_fd) =
                fd;
            continue;
        }
        if (message.type == MESSAGE_ERROR)
            result = client_fail_as_told(&message.text);
        else if (message.type == MESSAGE_WELCOME)
            result = accept_welcome(session, &message.welcome, fd);
        close_if_open(&fd);
    }
    return result;
}

/* Any other failure means that the daemon has gone, which the next receive reports. */
static bool send_if_room(int socket, const void *message, size_t bytes)
{
    return send(socket, message, bytes, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

/* A state goes first, in parts. Its terminator counts, so that even an empty one is sent. */
static bool send_request(struct session *session, const struct attach_message *request,
                         const char *state)
{
    for (size_t bytes = state ? strlen(state) + 1 : 0; session->state_bytes_sent < bytes;) {
        struct text_message part = { .type = MESSAGE_STATE_PART };
        size_t left = bytes - session->state_bytes_sent;
        memcpy(part.text, state + session->state_bytes_sent,
               left < sizeof part.text ? left : sizeof part.text);
        if (!send_if_room(session->fd, &part, sizeof part))
            return false;
        session->state_bytes_sent += sizeof part.text;
    }
    return send_if_room(session->fd, request, sizeof *request);
}

int session_greet(struct session *session, const struct attach_message *request, const char *state)
{
    session->direct = request->flags & ATTACH_DIRECT;
    session->has_asked = session->has_asked || send_request(session, request, state);
    return receive_welcome(session);
}

struct pollfd session_awaits(const struct session *session)
{
    return (struct pollfd){ session->fd, session->has_asked ? POLLIN : POLLIN | POLLOUT, 0 };
}

int session_new(int socket, struct session **out)
{
    struct session *session = *out = calloc(1, sizeof *session);
    if (!session) {
        close(socket);
        return client_fail(ENOMEM, "%m");
    }
    session->fd = socket;
    session->journal_fd = session->definition_fd = session->grant.fd = -1;
    session->references = 1;
    sessions_lock();
    sessions_add(session);
    sessions_unlock();
    return 0;
}

/* Waits for the daemon's word, so that the caller can at once reuse the rank or change the stream.
 */
void session_leave(struct session *session)
{
    int64_t deadline = wire_now() + LEAVE_WAIT_NS;
    session_tell(session, (struct trainer_message){ .type = MESSAGE_LEAVE });
    for (bool waiting = session->fd >= 0; waiting;) {
        union message message;
        int fd, result = wire_receive(session->fd, deadline, &message, &fd);
        close_if_open(&fd);
        waiting = result == 0 ? message.type != MESSAGE_LEFT : result == -EINTR;
    }
    session_drop(session);
}

void echod_release(struct echod_batch *batch)
{
    if (!batch || !atomic_exchange(&batch->held, false))
        return;
    struct session *session = batch->session;
    session_tell(session, (struct trainer_message){ .type = MESSAGE_RELEASE,
                                                    .slot = (uint32_t)(batch - session->batches) });
    session_drop(session);
}
