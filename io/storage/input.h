/* An input gives one shard's bytes from front to back: from a file, a server or a command, perhaps
 * unpacked. It belongs to one thread. Its messages don't name the shard. */
#pragma once
#include <sys/types.h>

#include "io/storage/fileset.h"

/* Counts, and limits, what all of a stream's inputs take from their source. */
struct input_meter {
    atomic_uint_fast64_t limit; /* bytes a second; 0: none */
    _Atomic int64_t paid_until;
    atomic_uint_fast64_t bytes, records;
};

struct input_context {
    const struct fileset *set;
    struct input_meter *meter; /* may be null */
    const atomic_bool *stop;   /* may be null; makes a wait end with -ECANCELED */
    bool impatient; /* a user is waiting, so a host that never answered is given up soon */
};

#define UNKNOWN_SIZE UINT64_MAX

struct input {
    /* Returns at least one byte, or 0 at the end. */
    ssize_t (*read)(struct input *input, uint8_t *out, size_t length, struct error *err);
    void (*close)(struct input *input);
    struct input_context context;
    uint64_t size;   /* known for a plain file, whose `offset` may then be moved */
    uint64_t offset; /* of the next byte */
};

int input_open(const struct input_context *context, uint32_t file, struct input **out,
               struct error *err);
/* Reads within the meter's limit. */
ssize_t input_read(struct input *input, uint8_t *out, size_t length, struct error *err);

/* For the inputs' own use. */
int input_check_stop(const struct input *input, struct error *err);
int input_pause(const struct input *input, int64_t ns, struct error *err);
int remote_open(const struct input_context *context, uint32_t file, struct input **out,
                struct error *err);
int command_open(const struct input_context *context, uint32_t file, struct input **out,
                 struct error *err);

/* The name of the compression that the bytes begin like, or null. */
const char *compression_of(const uint8_t *start, size_t length);
/* Puts an unpacking input in the place of `*input`, of which `start` has already been read. */
int inflate_open(struct input **input, const uint8_t *start, size_t length, struct error *err);
/* Unpacks gzip data into memory that the caller frees, also on failure. */
int inflate_all(const uint8_t *packed, size_t packed_bytes, size_t most_bytes, uint8_t **out,
                size_t *length, struct error *err);
