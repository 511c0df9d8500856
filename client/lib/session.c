/* One connection to a daemon, and the memory that it has shared. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/lib/internal.h"

#define LEAVE_WAIT_NS (2 * SECOND)

/* A forked child closes its copies of the sockets. They would keep a killed parent attached. */
static pthread_mutex_t sessions_lock = PTHREAD_MUTEX_INITIALIZER;
static struct session *sessions;

static void lock_sessions(void)
{
    pthread_mutex_lock(&sessions_lock);
}

static void unlock_sessions(void)
{
    pthread_mutex_unlock(&sessions_lock);
}

static void close_if_open(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void disown_sessions(void)
{
    for (struct session *session = sessions; session; session = session->next)
        close_if_open(&session->fd);
    unlock_sessions();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_sessions, unlock_sessions, disown_sessions);
}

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
    struct segment *segments =
        realloc(session->segments, (session->segment_count + 1) * sizeof *segments);
    if (!segments)
        return client_fail(ENOMEM, "%m");
    session->segments = segments;
    segments[session->segment_count].id = message->id;
    int result = map(&segments[session->segment_count].memory, fd, message->bytes, false);
    session->segment_count += result == 0;
    return result;
}

void session_remove_segment(struct session *session, uint32_t id)
{
    for (size_t i = 0; i < session->segment_count; i++) {
        if (session->segments[i].id == id) {
            munmap(session->segments[i].memory.start, session->segments[i].memory.bytes);
            session->segments[i] = session->segments[--session->segment_count];
            return;
        }
    }
}

static void drop_reference(struct session *session)
{
    if (atomic_fetch_sub(&session->references, 1) > 1)
        return;
    lock_sessions();
    struct session **link = &sessions;
    while (*link != session)
        link = &(*link)->next;
    *link = session->next;
    close_if_open(&session->fd);
    unlock_sessions();

    while (session->segment_count)
        session_remove_segment(session, session->segments[0].id);
    if (session->ring.start)
        munmap(session->ring.start, session->ring.bytes);
    for (unsigned i = 0; i < WIRE_MAX_SLOTS; i++)
        batch_free(&session->batches[i]);
    close_if_open(&session->journal_fd);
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
    return map(&session->ring, ring_fd, welcome->slot_count * welcome->slot_bytes, true);
}

static int await_welcome(struct session *session)
{
    int result = 0;
    while (result == -EINTR || (result == 0 && !session->ring.start)) {
        union message message;
        int fd;
        result = wire_receive(session->fd, -1, &message, &fd);
        if (result == -ECONNRESET)
            return client_fail(ECONNRESET, "the daemon has gone away; see its log");
        if (result < 0)
            continue;
        if (message.type == MESSAGE_JOURNAL || message.type == MESSAGE_DEFINITION) {
            *(message.type == MESSAGE_JOURNAL ? &session->journal_fd : &session->definition_fd) =
                fd;
            continue;
        }
        if (message.type == MESSAGE_ERROR)
            result = client_fail(message.text.code, "%s", message.text.text);
        else if (message.type == MESSAGE_WELCOME)
            result = accept_welcome(session, &message.welcome, fd);
        close_if_open(&fd);
    }
    return result;
}

static void send_state(int socket, const char *state)
{
    size_t left = strlen(state);
    do {
        struct text_message part = { .type = MESSAGE_STATE_PART };
        size_t length = left < sizeof part.text ? left : sizeof part.text;
        memcpy(part.text, state, length);
        wire_send(socket, &part, sizeof part);
        state += length;
        left -= length;
    } while (left);
}

int session_open(int socket, const struct attach_message *request, const char *state,
                 struct session **out)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session) {
        close(socket);
        return client_fail(ENOMEM, "%m");
    }
    session->fd = socket;
    session->journal_fd = session->definition_fd = -1;
    session->references = 1;
    session->direct = request->flags & ATTACH_DIRECT;
    lock_sessions();
    session->next = sessions;
    sessions = session;
    unlock_sessions();

    if (state)
        send_state(socket, state);
    wire_send(socket, request, sizeof *request);
    int result = await_welcome(session);
    if (result < 0)
        drop_reference(session);
    else
        *out = session;
    return result;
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
    drop_reference(session);
}

void echod_release(struct echod_batch *batch)
{
    if (!batch || !atomic_exchange(&batch->held, false))
        return;
    struct session *session = batch->session;
    session_tell(session, (struct trainer_message){ .type = MESSAGE_RELEASE,
                                                    .slot = (uint32_t)(batch - session->batches) });
    drop_reference(session);
}
