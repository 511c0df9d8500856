#include "daemon/flow/intake_random.h"

#include "base/log.h"
#include "daemon/flow/shared_read.h"
#include "daemon/flow/stream.h"

/* Reads that rows wait for may exceed the quota by this much, so read-ahead can't block them. */
#define URGENT_SPARE_BYTES (4 * MIB)
/* A limited stream that falls behind, or was idle, may catch up by this much. */
#define BURST_NS (50 * MILLISECOND)
/* Limited reads start in small groups, which saves a wake-up for each. */
#define PACING_NS (2 * MILLISECOND)
/* The waits double, to about six seconds in all. */
#define FIRST_RETRY_NS (50 * MILLISECOND)
enum { MAX_READ_ATTEMPTS = 8 };

void fetcher_init(struct fetcher *fetcher, uint64_t limit)
{
    *fetcher = (struct fetcher){ .limit = limit, .inputs.limit = limit };
    list_init(&fetcher->urgent);
    list_init(&fetcher->ahead);
    list_init(&fetcher->retrying);
}

void fetcher_rest(struct fetcher *fetcher)
{
    reader_free(fetcher->reader);
    fetcher->reader = NULL;
}

void fetcher_note_flight(struct fetcher *fetcher, bool starts, int64_t now)
{
    if (starts && !fetcher->in_flight++)
        fetcher->busy_since = now;
    if (!starts && !--fetcher->in_flight)
        fetcher->busy_ns += now - fetcher->busy_since;
}

int64_t fetcher_busy_ns(const struct fetcher *fetcher, int64_t now)
{
    return fetcher->busy_ns + (fetcher->in_flight ? now - fetcher->busy_since : 0);
}

void fetch_set_limit(struct stream *stream, uint64_t limit)
{
    if (limit == stream->fetcher.limit)
        return;
    stream->fetcher.inputs.limit = stream->fetcher.limit = limit;
    stream->fetcher.inputs.paid_until = stream->fetcher.paid_until = now_ns();
    stream->meter.slowest_read = 0;
    stream_wake(stream);
}

static void enqueue(struct item *item, struct list *queue)
{
    list_remove(&item->request.link);
    list_append(queue, &item->request.link);
    item->state = ITEM_QUEUED;
    source_expect(item->stream->spec->source, item->render.sample);
    stream_wake(item->stream);
}

void fetch_urgently(struct item *item)
{
    if (item->urgent)
        return;
    item->urgent = true;
    enqueue(item, &item->stream->fetcher.urgent);
}

void fetch_ahead(struct item *item)
{
    enqueue(item, &item->stream->fetcher.ahead);
}

void fetch_cancel(struct item *item)
{
    list_remove(&item->request.link);
    item->state = ITEM_IDLE;
    item->urgent = false;
    item->failed_reads = 0;
}

static void free_buffer(struct item *item)
{
    if (!item->request.buffer)
        return;
    item->stream->fetcher.buffer_bytes -= item->request.extent.length;
    free(item->request.buffer);
    item->request.buffer = NULL;
}

void fetch_forget(struct item *item)
{
    fetch_cancel(item);
    free_buffer(item);
}

static bool has_memory_for(const struct fetcher *fetcher, const struct item *item, size_t bytes)
{
    if (!item->urgent)
        return fetcher->buffer_bytes + bytes <= fetcher->buffer_quota;
    /* If nothing else is under way, no waiting would make room. */
    return fetcher->buffer_bytes + bytes <= fetcher->buffer_quota + URGENT_SPARE_BYTES ||
           (!fetcher->in_flight && !fetcher->rendering);
}

static int start_read(struct item *item, struct extent extent, int64_t now, struct error *err)
{
    struct stream *stream = item->stream;
    struct fetcher *fetcher = &stream->fetcher;
    if (!fetcher->reader)
        TRY(reader_new(stream->spec->source, stream->daemon->read_backend, stream->daemon->threads,
                       &stream->daemon->fetched, &fetcher->reader, err));
    item->request.extent = extent;
    item->request.buffer = malloc(MAX(extent.length, 1));
    if (!item->request.buffer)
        return fail_memory(err);
    item->state = ITEM_READING;
    fetcher->buffer_bytes += extent.length;
    fetcher_note_flight(fetcher, true, now);
    if (fetcher->limit)
        fetcher->paid_until = MAX(fetcher->paid_until, now - BURST_NS) +
                              (int64_t)((uint64_t)extent.length * SECOND / fetcher->limit);
    return 0;
}

static void requeue_due_retries(struct stream *stream, int64_t now)
{
    LIST_EACH (struct item, item, &stream->fetcher.retrying, request.link) {
        if (item->retry_at <= now) {
            /* Ahead of the rest, as it belongs to the earliest batch. */
            list_remove(&item->request.link);
            list_append(stream->fetcher.urgent.next, &item->request.link);
        } else {
            timer_request(stream->daemon->loop, &stream->pump, item->retry_at);
        }
    }
}

void fetch_pump(struct stream *stream)
{
    struct fetcher *fetcher = &stream->fetcher;
    int64_t now = now_ns();
    struct list requests;
    list_init(&requests);
    requeue_due_retries(stream, now);
    while (fetcher->in_flight < READER_DEPTH) {
        struct list *queue = list_empty(&fetcher->urgent) ? &fetcher->ahead : &fetcher->urgent;
        struct item *item = LIST_FIRST(queue, struct item, request.link);
        if (!item)
            break;
        struct extent extent =
            source_extent(stream->spec->source, item->render.planned.pass, item->render.sample);
        if (!has_memory_for(fetcher, item, extent.length))
            break;
        if (fetcher->limit && fetcher->paid_until > now) {
            timer_request(stream->daemon->loop, &stream->pump, fetcher->paid_until + PACING_NS);
            break;
        }
        struct error err;
        list_remove(&item->request.link);
        if (start_read(item, extent, now, &err) == 0) {
            list_append(&requests, &item->request.link);
        } else {
            fetch_cancel(item);
            item_fail(item, &err);
            stream_wake(stream);
        }
    }
    reader_submit(fetcher->reader, &requests);
}

/* A failed read-ahead is just left. It is tried again, and counted, when a row needs it. */
static void handle_failed_read(struct item *item)
{
    struct stream *stream = item->stream;
    struct error err;
    reader_explain(stream->spec->source, &item->request, &err);
    if (!list_empty(&item->waiting) && ++item->failed_reads < MAX_READ_ATTEMPTS) {
        if (list_empty(&stream->fetcher.retrying))
            log_warning("stream %s: %s; trying again", stream->name, err.message);
        free_buffer(item);
        item->urgent = true;
        item->retry_at = now_ns() + (FIRST_RETRY_NS << (item->failed_reads - 1));
        enqueue(item, &stream->fetcher.retrying);
        return;
    }
    fetch_forget(item);
    error_set(&err, EIO, "%s (tried %d times)", err.message, MAX_READ_ATTEMPTS);
    item_fail(item, &err);
}

void fetch_finished(struct item *item)
{
    struct stream *stream = item->stream;
    struct fetcher *fetcher = &stream->fetcher;
    fetcher_note_flight(fetcher, false, fetcher->in_flight == 1 ? now_ns() : 0);
    stream_wake(stream);
    if (item->request.result < 0) {
        handle_failed_read(item);
        return;
    }
    fetcher->reads++;
    fetcher->inputs.bytes += item->request.extent.length;
    fetch_cancel(item);
    item_advance(item);
}
