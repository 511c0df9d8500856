#include "daemon/flow/intake_shards.h"

#include "base/random.h"
#include "daemon/flow/stream.h"
#include "daemon/session/job.h"

/* Reading on for this many buffers costs about what starting elsewhere does. */
enum { REACH_BUFFERS = 4, MIN_REACH = 1024 };
/* A failure that has waited this long for a row to need it may have passed. */
#define FAILURE_STANDS_NS (10 * SECOND)

struct spool {
    struct list link;
    struct stream *stream;
    struct order order;
    struct sequence *sequence; /* null once it has ended */
    uint64_t next, until, demanded;
    struct read_group *latest; /* which may hold reads that weren't asked for yet */
    struct list waiting;       /* items, by their request's link */
    bool busy, stopping;
    struct error failure;
    int64_t failed_at;
};

uint64_t spool_key(const struct order *order, uint64_t read)
{
    return random_key(
        random_key((uint64_t)order->rank << 32 | order->world_size, order->origin.pass), read);
}

static void hold(struct item *item, struct record *record)
{
    struct fetcher *fetcher = &item->stream->fetcher;
    fetcher->buffer_bytes -= item->record ? item->record->length : 0;
    record_release(&item->record);
    if (!record)
        return;
    fetcher->buffer_bytes += record->length;
    item->record = record_share(record);
    item->render.sample = record->id;
}

static void give(struct item *item, struct read_group *group, unsigned place)
{
    const struct record *record = group->reads[place];
    group->references++;
    item->group = group;
    item->place_in_group = (uint8_t)place;
    item->render.planned = (struct pass_sample){ record->pass, record->id };
    hold(item, group->reads[place]);
    fetch_cancel(item);
}

void spool_substitute(struct item *item, int attempt)
{
    struct read_group *group = item->group;
    if (!group)
        return;
    struct record *planned = group->reads[item->place_in_group], *record = planned;
    /* First the spares, and then the group's other reads, which are all that a tiny buffer gives.
     */
    for (unsigned i = 0; attempt >= 0 && i < 2 * group->count; i++) {
        unsigned place = item->place_in_group + i;
        while (place >= group->count)
            place -= group->count;
        struct record *next = (i < group->count ? group->spares : group->reads)[place];
        attempt -= next != planned;
        record = next;
    }
    hold(item, record);
}

void spool_release(struct item *item, bool record_too)
{
    read_group_release(&item->group);
    if (record_too)
        hold(item, NULL);
}

static bool can_serve(const struct spool *spool, const struct feed *feed, uint64_t read)
{
    const struct order *order = &feed->plan.order;
    uint64_t reach =
        REACH_BUFFERS * (uint64_t)spool->stream->spec->config->shuffle_buffer + MIN_REACH;
    if (spool->stopping || spool_key(&spool->order, 0) != spool_key(order, 0))
        return false;
    if (!spool->sequence &&
        (spool != feed->spool || now_ns() - spool->failed_at > FAILURE_STANDS_NS))
        return false;
    return read >= (spool->latest ? spool->latest->first_read : spool->next) &&
           read <= MAX(spool->until, spool->next) + reach;
}

static int spool_new(const struct feed *feed, uint64_t read, struct spool **out, struct error *err)
{
    struct stream *stream = feed->stream;
    const struct order *order = &feed->plan.order;
    struct spool *spool = calloc(1, sizeof *spool);
    if (!spool)
        return fail_memory(err);
    spool->stream = stream;
    spool->order = *order;
    spool->next = read - read % GROUP_READS;
    list_init(&spool->waiting);
    struct sequence_start start = {
        .source = stream->spec->source,
        .meter = &stream->fetcher.inputs,
        .spec = { order->seed, order->origin.pass, order->rank, order->world_size,
                  stream->spec->config->shuffle_buffer, order->shuffled },
        .hints = feed->job->shard_counts,
        .first_read = spool->next,
        .mailbox = &stream->daemon->sequenced,
        .owner = spool,
    };
    if (sequence_new(&start, &spool->sequence, err) < 0) {
        free(spool);
        return error_result(err);
    }
    list_append(&stream->spools, &spool->link);
    *out = spool;
    return 0;
}

/* Without rows that wait, it is just left, and asked for again when one does. */
static void refuse(struct item *item, const struct error *err)
{
    fetch_cancel(item);
    stream_wake(item->stream);
    if (!list_empty(&item->waiting))
        item_fail(item, err);
}

void spool_request(struct claim *claim)
{
    struct feed *feed = claim->feed;
    struct item *item = claim->item;
    struct spool *best = NULL;
    struct error err;
    LIST_EACH (struct spool, spool, &feed->stream->spools, link)
        if (can_serve(spool, feed, claim->read) && (!best || spool->next > best->next))
            best = spool;
    if (!best && spool_new(feed, claim->read, &best, &err) < 0) {
        refuse(item, &err);
        return;
    }
    feed->spool = best;
    stream_wake(feed->stream);
    if (claim->read < best->next) {
        give(item, best->latest, (unsigned)(claim->read - best->latest->first_read));
        if (!list_empty(&item->waiting))
            item_advance(item);
    } else if (!best->sequence) {
        refuse(item, &best->failure);
    } else {
        item->state = ITEM_QUEUED;
        list_append(&best->waiting, &item->request.link);
        best->until = MAX(best->until, claim->read + 1);
    }
}

static void receive_end(struct spool *spool, const struct error *why)
{
    struct stream *stream = spool->stream;
    /* Not EBADMSG, which would stand for one bad sample. */
    error_set(&spool->failure, EIO, "%s", why->message);
    spool->failed_at = now_ns();
    sequence_free(spool->sequence);
    spool->sequence = NULL;
    for (struct item *item; (item = LIST_FIRST(&spool->waiting, struct item, request.link));)
        refuse(item, &spool->failure);
    /* An evaluation of unknown length plans no step that would run into the failure. */
    LIST_EACH (struct feed, feed, &stream->feeds, stream_link)
        if (feed->spool == spool && !feed->plan.order.shuffled &&
            !source_known_samples(stream->spec->source))
            feed_fail(feed, &spool->failure);
}

void spool_receive(struct read_group *group)
{
    struct spool *spool = group->owner;
    struct stream *stream = spool->stream;
    stream_wake(stream);
    if (group->end) {
        receive_end(spool, group->end);
        return;
    }
    read_group_release(&spool->latest);
    spool->latest = group;
    spool->next = group->first_read + group->count;
    stream->fetcher.reads += group->inputs;
    for (unsigned i = 0; i < group->count; i++) {
        struct item *item =
            map_get(&stream->items_by_key, spool_key(&spool->order, group->first_read + i));
        if (item && !item->record) {
            give(item, group, i);
            item_advance(item);
        }
    }
}

static bool is_needed(const struct spool *spool)
{
    LIST_EACH (const struct feed, feed, &spool->stream->feeds, stream_link)
        if (feed->spool == spool)
            return true;
    return !list_empty(&spool->waiting);
}

void spools_pump(struct stream *stream)
{
    LIST_EACH (struct spool, spool, &stream->spools, link) {
        bool needed = is_needed(spool),
             busy = needed && spool->sequence && spool->next < spool->until;
        if (busy != spool->busy)
            fetcher_note_flight(&stream->fetcher, busy, now_ns());
        spool->busy = busy;
        if (!needed && !spool->sequence) {
            read_group_release(&spool->latest);
            list_remove(&spool->link);
            free(spool);
        } else if (!needed && !spool->stopping) {
            spool->stopping = true;
            sequence_stop(spool->sequence);
        } else if (busy && spool->until > spool->demanded) {
            sequence_demand(spool->sequence, spool->demanded = spool->until);
        }
    }
}

size_t spools_bytes(const struct stream *stream)
{
    const struct stream_spec *spec = stream->spec;
    size_t records = spec->config->mode == MODE_TRAIN ? spec->config->shuffle_buffer : 0;
    if (spec->source->samples)
        records = MIN(records, spec->source->samples);
    return list_length(&stream->spools) *
           (records * spec_mean_bytes(spec) + TAP_QUEUE_BYTES * 2 * LANES);
}
