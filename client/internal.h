/* What the parts of libechod share. */
#pragma once
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/types.h>

#include "client/echod.h"
#include "client/protocol.h"

struct bad_samples {
    struct echod_bad_sample **all;
    uint32_t count;
};

struct echod_batch {
    struct echod_trainer *trainer;
    atomic_bool held;
    struct echod_batch_info info;
    struct bad_samples bad;
    struct echod_tensor tensors[WIRE_MAX_FIELDS];
    const void **rows; /* [field][row] */
    size_t *lengths;
};

struct segment {
    uint32_t id;
    const uint8_t *memory;
    size_t bytes;
};

struct echod_trainer {
    int fd;
    pid_t pid;              /* a forked child mustn't speak for its parent */
    atomic_uint references; /* the caller's, and one for each batch held */
    bool direct;
    struct welcome_message welcome;
    struct echod_info info;
    const char *field_names[WIRE_MAX_FIELDS];

    uint8_t *ring;
    struct echod_batch batches[WIRE_MAX_SLOTS];
    struct segment *segments;
    size_t segment_count;
    struct bad_samples bad; /* for the batch to come */

    uint64_t step;
    uint32_t seeks;
    int64_t taken_at, asked_at; /* 0: not since the start, a seek or the latest batch */
    bool said_waiting;

    int failure; /* final, as a negative errno */
    char failure_text[WIRE_TEXT_BYTES];
};

/* Sets this thread's message, in which %m stands for `code`. */
void client_set_error(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
static inline int client_result(int code)
{
    return code > 0 ? -code : -EIO;
}
#define client_fail(code, ...) (client_set_error(code, __VA_ARGS__), client_result(errno))

/* Returns a socket to the daemon, and writes its runtime directory. */
int locate_connect(const char *runtime_dir, char *folder, size_t folder_bytes);
/* Fills in rank, world size and job where the options leave them to the environment. */
int launcher_identify(const struct echod_options *options, struct attach_message *message);

int64_t wire_now(void);
void wire_send(int socket, const void *message, size_t bytes);
/* Waits until `deadline`, or with -1 for ever. `*fd` is the descriptor that came along, or -1.
 * Returns 0, -ETIMEDOUT, -EINTR, or -ECONNRESET when the daemon has gone. */
int wire_receive(int socket, int64_t deadline, union message *message, int *fd);

int batch_allocate(struct echod_batch *batch, struct echod_trainer *trainer);
void batch_free(struct echod_batch *batch);
/* Points the batch at the rows that the message announces. */
int batch_fill(struct echod_batch *batch, const struct batch_message *message);
int bad_samples_add(struct bad_samples *bad, const struct text_message *message);
void bad_samples_clear(struct bad_samples *bad);
/* The descriptor stays the caller's. */
int segments_add(struct echod_trainer *trainer, const struct segment_message *message, int fd);
void segments_remove(struct echod_trainer *trainer, uint32_t id);
