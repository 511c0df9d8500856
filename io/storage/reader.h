/* A reader fetches one source's samples on threads of its own, many at once, so a file system that
 * hangs stops only that stream. Finished requests arrive in a mailbox, in any order. */
#pragma once
#include "base/mailbox.h"
#include "io/storage/extent.h"
#include "io/storage/fileset.h"

/* The most requests that are worth having in flight, on a disk and on a server. */
enum { READER_DEPTH = 64, REMOTE_DEPTH = 256 };

enum read_backend { READ_IO_URING, READ_PREAD };
extern const char *const read_backend_names[];

struct read_request {
    struct list link;
    struct extent extent;
    uint8_t *buffer; /* of extent.length bytes */
    int result;      /* 0 or a negative errno; -ENODATA if the file's size has changed */

    /* The reader's own. */
    int fd;
    bool owns_fd;
    uint32_t done_bytes;
    uint32_t file, file_start, file_end; /* the file in hand, and its place in the buffer */
};

struct reader_options {
    enum read_backend backend;
    unsigned workers;    /* how many threads it has to keep busy */
    bool keep_open;      /* each file is read many times; else extents are whole files */
    bool check_identity; /* nothing else would notice a file that was written anew */
};

struct reader;

/* io_uring where the kernel allows it, unless ECHOD_IO says otherwise. */
int reader_choose_backend(enum read_backend *backend, struct error *err);
int reader_open(const struct fileset *set, const struct reader_options *options,
                struct mailbox *finished, struct reader **out, struct error *err);
static inline unsigned reader_depth(const struct fileset *set)
{
    return set->has_urls ? REMOTE_DEPTH : READER_DEPTH;
}
/* No request may be in flight. */
void reader_free(struct reader *reader);
/* Takes over a list of requests. At most reader_depth() may be in flight. */
void reader_submit(struct reader *reader, struct list *requests);
/* Describes a failed request. */
void request_explain(const struct fileset *set, const struct read_request *request,
                     struct error *err);
