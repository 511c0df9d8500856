#include "daemon/flow/budget.h"

#include "base/log.h"
#include "base/text.h"
#include "daemon/flow/stream.h"
#include "daemon/session/job.h"
#include "echo/tune/advice.h"

/* One batch in hand, one on its way there, and one being filled. */
enum { MIN_SLOTS = 3 };
#define REBALANCE_DELAY_NS (200 * MILLISECOND)
#define STAYS_HUNGRY_NS (30 * SECOND)
#define WARNING_INTERVAL_NS (600 * SECOND)
/* Workers get a 32nd, and at least room for an ordinary photo. */
#define WORKERS_PART 32
#define MIN_WORKER_BYTES (2 * MIB)
#define GROWING_ROOM_BYTES (16 * MIB)
/* The most of a stream's memory that its JPEG landmarks may take. */
#define ATLAS_PART 4
#define IDLE_ATLASES_PART 32

static int refuse_ring(const struct stream_spec *spec, size_t room, size_t memory_bytes,
                       struct error *err)
{
    return fail(
        err, ENOMEM,
        "a trainer needs room for %d batches of %s, but %s of the daemon's %s is free; raise "
        "--memory or lower batch_size",
        MIN_SLOTS, text_size(spec->slot_charge).text, text_size(room).text,
        text_size(memory_bytes).text);
}

int budget_check_ring(size_t memory_bytes, const struct stream_spec *spec, struct error *err)
{
    if (MIN_SLOTS * spec->slot_charge <= memory_bytes)
        return 0;
    return refuse_ring(spec, memory_bytes, memory_bytes, err);
}

int budget_take_ring(struct stream *stream, unsigned *slots, struct error *err)
{
    struct daemon *daemon = stream->daemon;
    size_t room = daemon->memory_bytes - daemon->ring_bytes, charge = stream->spec->slot_charge;
    if (MIN_SLOTS * charge > room)
        return refuse_ring(stream->spec, room, daemon->memory_bytes, err);
    /* A quarter at most, so there is some left for other trainers and for echoes. */
    *slots = (unsigned)CLAMP(room / 4 / charge, MIN_SLOTS, WIRE_MAX_SLOTS);
    daemon->ring_bytes += *slots * charge;
    return 0;
}

void budget_return_ring(struct stream *stream, unsigned slots)
{
    stream->daemon->ring_bytes -= slots * stream->spec->slot_charge;
    budget_request_rebalance(stream->daemon);
}

size_t budget_worker_bytes(const struct daemon *daemon)
{
    return MAX(daemon->memory_bytes / WORKERS_PART / daemon->threads, MIN_WORKER_BYTES);
}

void budget_request_rebalance(struct daemon *daemon)
{
    timer_request(daemon->loop, &daemon->rebalance, 0);
}

void budget_note_shortage(struct stream *stream)
{
    struct daemon *daemon = stream->daemon;
    if (list_empty(&daemon->rebalance.link))
        timer_request(daemon->loop, &daemon->rebalance, now_ns() + REBALANCE_DELAY_NS);
}

static size_t landmark_bytes(const struct stream *stream)
{
    return stream->spec->landmark_table ? stream->spec->landmark_table->bytes : 0;
}

void budget_note_growth(struct stream *stream)
{
    if (landmark_bytes(stream) > stream->budget.landmark_bytes_seen + MIB)
        budget_note_shortage(stream);
}

bool budget_has_room_to_share(struct stream *stream)
{
    struct store_usage usage = store_usage(stream->store);
    return usage.used_bytes < usage.limit_bytes / 4 * 3;
}

static size_t read_ahead_bytes(const struct stream *stream)
{
    uint64_t reads = 0;
    if (stream->spec->source->sequential)
        return 0; /* its records count as the items' overhead */
    LIST_EACH (const struct feed, feed, &stream->feeds, stream_link)
        reads += feed->job ? feed_read_window(feed) : 0;
    return reads * spec_mean_bytes(stream->spec) / 4 * 5;
}

/* A stream whose store has been refusing wants all it can get. Others want room to grow. */
static size_t demand_of(struct stream *stream, int64_t now)
{
    struct stream_budget *budget = &stream->budget;
    struct store_usage usage = store_usage(stream->store);
    if (usage.refusals != budget->refusals_seen)
        budget->short_at = now;
    budget->refusals_seen = usage.refusals;
    budget->landmark_bytes_seen = landmark_bytes(stream);
    if (list_empty(&stream->jobs))
        return 0;
    if (budget->short_at && now - budget->short_at < STAYS_HUNGRY_NS)
        return SIZE_MAX;
    return usage.mapped_bytes / 4 * 5 + GROWING_ROOM_BYTES + 4 * read_ahead_bytes(stream) +
           items_overhead_bytes(stream) + ATLAS_PART * landmark_bytes(stream);
}

/* Raises all quotas together, each up to its demand. Returns what is left over. */
static size_t fill_quotas(struct daemon *daemon, size_t left)
{
    for (;;) {
        size_t wanting = 0;
        LIST_EACH (const struct stream, stream, &daemon->streams, link)
            wanting += stream->budget.quota < stream->budget.demand;
        if (!wanting || left < wanting)
            return left;
        size_t part = left / wanting;
        LIST_EACH (struct stream, stream, &daemon->streams, link) {
            size_t more = MIN(part, stream->budget.demand - stream->budget.quota);
            stream->budget.quota += more;
            left -= more;
        }
    }
}

/* A trainer that has stopped asking mustn't hold memory that running ones need. */
static bool put_idle_feeds_to_sleep(struct stream *stream, int64_t now)
{
    bool any = false, other_is_active = false;
    LIST_EACH (const struct feed, feed, &stream->feeds, stream_link)
        other_is_active |= feed->job && feed_is_active(feed, now);
    LIST_EACH (struct feed, feed, &stream->feeds, stream_link) {
        if (other_is_active && feed->job && !feed->dormant && !feed_is_active(feed, now))
            any = feed->dormant = true;
    }
    return any;
}

static void apply_quota(struct stream *stream, int64_t now)
{
    size_t quota = stream->budget.quota;
    stream->fetcher.buffer_quota = MIN(read_ahead_bytes(stream), quota / 4);
    struct landmark_table *landmark_table = stream->spec->landmark_table;
    /* An idle stream keeps its landmarks, as a validation set is idle most of the time. Echoes save
     * far more than they do, so they stop growing while the store is short. */
    if (landmark_table && quota)
        landmark_table->limit_bytes =
            MIN(quota / ATLAS_PART,
                stream->budget.demand == SIZE_MAX ? landmark_table->bytes : SIZE_MAX);
    quota -= stream->fetcher.buffer_quota;
    quota -= MIN(items_overhead_bytes(stream) + landmark_bytes(stream), quota);
    if (quota / 5 * 4 > store_usage(stream->store).limit_bytes)
        stream_meter_forget_misses(&stream->meter);
    bool slept = stream->budget.short_at == now && put_idle_feeds_to_sleep(stream, now);
    if (store_set_limit(stream->store, quota) || slept)
        items_trim(stream);
    stream_wake(stream);
}

void budget_rebalance(struct daemon *daemon)
{
    int64_t now = now_ns();
    size_t in_use = 0, idle_bytes = 0;
    LIST_EACH (struct stream, stream, &daemon->streams, link) {
        stream->budget.demand = demand_of(stream, now);
        stream->budget.quota = 0;
        in_use += stream->budget.demand > 0;
        if (!stream->budget.demand &&
            idle_bytes + landmark_bytes(stream) > daemon->memory_bytes / IDLE_ATLASES_PART)
            landmark_table_clear(stream->spec->landmark_table);
        idle_bytes += stream->budget.demand ? 0 : landmark_bytes(stream);
    }
    size_t shared = daemon->memory_bytes - daemon->ring_bytes;
    shared -= MIN(daemon->memory_bytes / WORKERS_PART + idle_bytes, shared);
    size_t spare = fill_quotas(daemon, shared) / MAX(in_use, 1);
    LIST_EACH (struct stream, stream, &daemon->streams, link) {
        stream->budget.quota += stream->budget.demand ? spare : 0;
        apply_quota(stream, now);
    }
}

void budget_warn_of_misses(const struct job *job, const struct supply *supply, int64_t now)
{
    struct stream *stream = job->stream;
    if (!supply->pace.known || !advice_is_about_memory(supply) ||
        (stream->budget.warned_at && now - stream->budget.warned_at < WARNING_INTERVAL_NS))
        return;
    stream->budget.warned_at = now;
    char advice[ADVICE_BYTES];
    advice_write(advice, supply, job_echo(job));
    log_warning("stream %s (store of %s): %s", stream->name,
                text_size(store_usage(stream->store).limit_bytes).text, advice);
}
