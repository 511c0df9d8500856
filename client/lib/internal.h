/* What the parts of libechod share. */
#pragma once
#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "client/include/echod.h"
#include "client/include/protocol.h"

#define MILLISECOND INT64_C(1000000)
#define SECOND INT64_C(1000000000)

struct bad_samples {
    struct echod_bad_sample **all;
    uint32_t count;
};

struct echod_batch {
    struct session *session;
    atomic_bool held;
    struct echod_batch_info info;
    struct bad_samples bad;
    struct echod_tensor tensors[WIRE_MAX_FIELDS];
    const void **rows; /* [field][row] */
    size_t *lengths;
    struct echod_memory *memories; /* the ring, and the segments that its rows lie in */
    size_t memory_count;
};

struct segment {
    uint32_t id;
    struct echod_memory memory;
};

/* One connection to a daemon, with its ring. A trainer gets a new one when it loads a state or
 * its daemon is restarted, and the old one lives on until its last batch is released. */
struct session {
    int fd; /* -1 in a forked child, which mustn't speak for its parent */
    struct session *next;
    atomic_uint references; /* the trainer's, and one for each batch held */
    bool direct;
    struct welcome_message welcome;
    int journal_fd, definition_fd;

    struct echod_memory ring;
    struct echod_batch batches[WIRE_MAX_SLOTS];
    struct segment *segments;
    size_t segment_count;
    struct bad_samples bad; /* for the batch to come */
    uint32_t seeks;
};

struct echod_trainer {
    struct session *session;
    struct attach_message request;
    char folder[PATH_MAX];
    struct welcome_message welcome; /* owns the strings of `info` */
    struct echod_info info;
    const char *field_names[WIRE_MAX_FIELDS];
    int poll_fd,
        retry_fd; /* an epoll set of the session's socket, or of this timer while it is dead */

    uint64_t step;
    int64_t taken_at, asked_at; /* 0: not since the start, a seek or the latest batch */
    bool said_waiting;
    struct trainer_message timing; /* from echod_report_step, for the next batch */

    int64_t reconnect_ns, lost_at; /* lost_at is 0 while the daemon is there */
    int failure;                   /* final, as a negative errno */
    char failure_text[WIRE_TEXT_BYTES];
};

/* Sets this thread's message, in which %m stands for `code`. */
void client_set_error(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
static inline int client_result(int code)
{
    int result = -code;
    return result < 0 ? result : -EIO;
}
#define client_fail(code, ...) (client_set_error(code, __VA_ARGS__), client_result(errno))

/* Returns a connected socket. Sets no message. */
int locate_socket(const char *folder, const char *name, int type);
/* Returns a socket to the daemon, and writes its runtime directory. */
int locate_connect(const char *runtime_dir, char *folder, size_t folder_bytes);
/* Fills in rank, world size and job where the options leave them to the environment. */
int launcher_identify(const struct echod_options *options, struct attach_message *message);

int64_t wire_now(void);
void wire_send(int socket, const void *message, size_t bytes);
/* Waits until `deadline`, or with -1 for ever. `*fd` is the descriptor that came along, or -1.
 * Returns 0, -ETIMEDOUT, -EINTR, or -ECONNRESET when the daemon has gone. */
int wire_receive(int socket, int64_t deadline, union message *message, int *fd);

/* Takes over the socket. `state` is a saved one, or null. -ECONNRESET: the daemon went away. */
int session_open(int socket, const struct attach_message *request, const char *state,
                 struct session **out);
void session_tell(const struct session *session, struct trainer_message message);
/* Leaves the job, and drops the trainer's reference. */
void session_leave(struct session *session);
int session_add_segment(struct session *session, const struct segment_message *message, int fd);
void session_remove_segment(struct session *session, uint32_t id);

/* Makes the session the trainer's, in place of any other. */
void trainer_adopt(struct echod_trainer *trainer, struct session *session);
int trainer_check(const struct echod_trainer *trainer);
/* Starts the wait for a daemon to come back. */
void resume_note_loss(struct echod_trainer *trainer);
/* Tries until `deadline`. Returns 0, -ETIMEDOUT, -EINTR, or a final failure. */
int resume_reconnect(struct echod_trainer *trainer, int64_t deadline);

int batch_allocate(struct echod_batch *batch, struct session *session);
void batch_free(struct echod_batch *batch);
/* Points the batch at the rows that the message announces. */
int batch_fill(struct echod_batch *batch, const struct batch_message *message);
int bad_samples_add(struct bad_samples *bad, const struct text_message *message);
void bad_samples_clear(struct bad_samples *bad);
