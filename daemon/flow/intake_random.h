/* Decides when a stream's items are read: those that rows wait for first, then the read-ahead,
 * within the stream's read limit and its share of memory. Retries what fails. */
#pragma once
#include "io/storage/input.h"
#include "io/storage/reader.h"

struct item;
struct stream;

struct fetcher {
    struct reader *reader; /* null while the stream is idle */
    struct list urgent, ahead, retrying;
    unsigned in_flight;
    size_t rendering; /* items at the workers, whose buffers will come free */
    size_t buffer_bytes, buffer_quota;

    uint64_t limit;     /* bytes a second; 0: none */
    int64_t paid_until; /* when the bytes taken so far are within the limit */

    struct input_meter inputs; /* the limit for spools, and the bytes that any reader has taken */
    uint64_t reads;
    int64_t busy_ns, busy_since; /* time with a read in flight */
};

void fetcher_init(struct fetcher *fetcher, uint64_t limit);
/* Closes the source's files. No read may be in flight. */
void fetcher_rest(struct fetcher *fetcher);
void fetcher_note_flight(struct fetcher *fetcher, bool starts, int64_t now);
int64_t fetcher_busy_ns(const struct fetcher *fetcher, int64_t now);

void fetch_set_limit(struct stream *stream, uint64_t limit);
void fetch_urgently(struct item *item);
void fetch_ahead(struct item *item);
/* Takes the item out of the queues. */
void fetch_cancel(struct item *item);
/* The same, and frees its bytes. */
void fetch_forget(struct item *item);
void fetch_pump(struct stream *stream);
void fetch_finished(struct item *item);
