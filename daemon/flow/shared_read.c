#include "daemon/flow/shared_read.h"

#include "daemon/flow/budget.h"
#include "daemon/flow/intake_shards.h"
#include "daemon/flow/stream.h"
#include "daemon/flow/trainer.h"

/* With half the samples bad, a chain this long comes once in 10^19 reads. */
enum { MAX_SUBSTITUTIONS = 64 };

static bool is_sequential(const struct item *item)
{
    return item->stream->spec->source->sequential;
}

static size_t item_bytes(const struct stream *stream)
{
    return sizeof(struct item) + stream->spec->config->field_count * sizeof(union number);
}

static struct item *item_get(struct stream *stream, const struct order *order, uint64_t read)
{
    struct pass_sample planned =
        order->sequential ? (struct pass_sample){ 0 } : order_locate(order, read);
    uint64_t key =
        order->sequential ? spool_key(order, read) : planned.pass * order->samples + planned.sample;
    struct item *item = map_get(&stream->items_by_key, key);
    if (item)
        return item;
    item = calloc(1, item_bytes(stream));
    if (!item || !map_put(&stream->items_by_key, key, item)) {
        free(item);
        return NULL;
    }
    item->stream = stream;
    item->key = key;
    item->render.spec = stream->spec;
    item->render.store = stream->store;
    item->render.planned = planned;
    item->render.sample = planned.sample;
    item->render.numbers = item->numbers;
    list_init(&item->render.rows);
    list_init(&item->claims);
    list_init(&item->waiting);
    list_init(&item->replaced);
    list_init(&item->request.link);
    list_append(&stream->items, &item->link);
    return item;
}

static void item_free(struct item *item)
{
    struct stream *stream = item->stream;
    fetch_forget(item);
    spool_release(item, true);
    kept_clear(&item->render.kept);
    bad_sample_list_free(&item->replaced);
    map_remove(&stream->items_by_key, item->key);
    list_remove(&item->link);
    free(item);
}

struct claim *claim_get(struct feed *feed, uint64_t read)
{
    struct claim *claim = map_get(&feed->claims, read);
    if (claim)
        return claim;
    struct item *item = item_get(feed->stream, &feed->plan.order, read);
    if (!item)
        return NULL;
    claim = malloc(sizeof *claim);
    if (!claim || !map_put(&feed->claims, read, claim)) {
        free(claim);
        item_advance(item);
        return NULL;
    }
    *claim = (struct claim){ .item = item, .feed = feed, .read = read };
    list_append(&item->claims, &claim->link);
    return claim;
}

static void claim_free(struct claim *claim)
{
    map_remove(&claim->feed->claims, claim->read);
    list_remove(&claim->link);
    free(claim);
}

void claim_drop(struct claim *claim)
{
    struct item *item = claim->item;
    claim_free(claim);
    item_advance(item);
}

void claim_request_row(struct claim *claim, struct row *row)
{
    row->claim = claim;
    list_append(&claim->item->waiting, &row->render.link);
    item_advance(claim->item);
}

/* What the claims want after the rows that a worker has. */
static struct needs needs_of(const struct item *item)
{
    struct needs needs = render_rows_needs(&item->waiting);
    LIST_EACH (const struct claim, claim, &item->claims, link) {
        const struct feed *feed = claim->feed;
        if (feed->dormant)
            continue;
        if (claim->planned)
            needs_add(&needs, claim->pending & ~claim->rendering, claim->point);
        else
            needs_add(&needs, feed->expected_uses, feed->expected_point);
    }
    return needs;
}

static void submit(struct item *item)
{
    struct render *render = &item->render;
    fetch_cancel(item);
    list_splice(&render->rows, &item->waiting);
    LIST_EACH (struct row, row, &render->rows, render.link) {
        row->at_worker = true;
        row->claim->rendering |= use_bit(row->render.use);
    }
    render->needs = needs_of(item);
    if (item->record)
        render->raw = record_raw(item->record);
    else
        render->raw = raw_sample_at(render->spec->source, render->sample, item->request.buffer,
                                    item->request.extent.length);
    item->state = ITEM_RENDERING;
    list_append(&item->stream->tasks, &item->task.link);
    item->stream->task_count++;
    item->stream->fetcher.rendering++;
    stream_wake(item->stream);
}

static bool is_away(const struct item *item)
{
    return item->state == ITEM_READING || item->state == ITEM_RENDERING;
}

static void trim(struct item *item)
{
    struct needs needs = needs_of(item);
    kept_trim(&item->render.kept, item->stream->spec, &needs);
    if (needs_is_empty(&needs) && !is_sequential(item))
        fetch_forget(item);
}

void item_advance(struct item *item)
{
    if (is_away(item))
        return;
    if (list_empty(&item->claims)) {
        item_free(item);
        return;
    }
    if (list_empty(&item->waiting)) {
        trim(item);
        return;
    }
    const struct kept *kept = &item->render.kept;
    struct needs now = render_rows_needs(&item->waiting);
    if (item->record || item->request.buffer || kept->encoded ||
        kept_covers(kept, item->stream->spec, &now))
        submit(item);
    else if (!is_sequential(item))
        fetch_urgently(item);
    else if (item->state == ITEM_IDLE)
        spool_request(LIST_FIRST(&item->waiting, struct row, render.link)->claim);
}

void claim_read_ahead(struct claim *claim)
{
    struct item *item = claim->item;
    if (item->state != ITEM_IDLE || item->record || item->request.buffer ||
        item->render.kept.parsed)
        return;
    if (is_sequential(item))
        spool_request(claim);
    else
        fetch_ahead(item);
}

static void finish_row(struct row *row)
{
    struct claim *claim = row->claim;
    list_remove(&row->render.link);
    if (claim) {
        claim->pending &= ~use_bit(row->render.use);
        if (!claim->pending)
            claim_free(claim);
    }
    batch_finish_row(row);
}

/* Bad samples are reported with the fresh use that they would have been. */
static void finish_rows(struct item *item, struct list *rows, const struct error *failure)
{
    LIST_EACH (struct row, row, rows, render.link) {
        if (row->claim && !row->render.use)
            LIST_EACH (const struct bad_sample, bad, &item->replaced, link)
                batch_note_bad(row->batch, bad);
        if (row->claim && failure)
            batch_fail(row->batch, failure);
        finish_row(row);
    }
}

void item_fail(struct item *item, const struct error *err)
{
    finish_rows(item, &item->waiting, err);
    item_advance(item);
}

/* An echo is a miss if it had to be decoded again, or at `after_read` to be read again. */
static void count_echoes(struct item *item)
{
    const struct render *render = &item->render;
    bool redone = render->decoded;
    LIST_EACH (const struct row, row, &render->rows, render.link)
        redone &= row->render.use != 0;
    LIST_EACH (struct row, row, &render->rows, render.link) {
        if (!row->render.use || !row->claim)
            continue;
        bool reread = redone && item->request.buffer,
             redecoded = redone && row->render.point != AFTER_READ;
        *(reread || redecoded ? &row->batch->counts.misses : &row->batch->counts.hits) += 1;
        /* After a seek, misses pass by themselves. The model needs only those that will stay. */
        bool lasting = render->kept.lacked_room;
        stream_meter_add_echo(&item->stream->meter, reread && lasting, redecoded && lasting);
        redone = false;
    }
}

static void try_substitute(struct item *item)
{
    struct render *render = &item->render;
    const struct stream_spec *spec = render->spec;
    if (is_sequential(item))
        spool_substitute(item, (int)item->substitutions);
    else
        render->sample = order_substitute((uint64_t)spec->config->seed, spec->source->samples,
                                          render->planned, item->substitutions);
    item->substitutions++;
    LIST_EACH (struct row, row, &render->rows, render.link)
        if (!row->claim)
            finish_row(row);
    list_splice(&item->waiting, &render->rows);
}

/* Returns false if the rows have to fail, with `err` saying why. */
static bool handle_bad_sample(struct item *item, struct error *err)
{
    struct stream *stream = item->stream;
    struct render *render = &item->render;
    const struct stream_config *config = stream->spec->config;
    struct bad_sample *bad = bad_sample_new(render->sample, err->message);
    if (!bad)
        return false;
    list_append(&item->replaced, &bad->link);
    bad_samples_record(&stream->bad, stream->name, bad);

    if (config->on_error == ON_ERROR_FAIL) {
        error_set(err, EBADMSG, "%s (and on_error is \"fail\")", bad->message);
        return false;
    }
    if (config->mode == MODE_EVAL) {
        LIST_EACH (struct row, row, &render->rows, render.link)
            row->dropped = true;
        finish_rows(item, &render->rows, NULL);
        bad_sample_list_free(&item->replaced);
        return true;
    }
    if (item->substitutions == MAX_SUBSTITUTIONS) {
        error_set(err, EBADMSG, "most samples are bad; the latest: %s", bad->message);
        return false;
    }
    try_substitute(item);
    return true;
}

static void handle_failure(struct item *item)
{
    struct render *render = &item->render;
    struct error err;
    error_set(&err, -render->result, "%s", render->failure ? render->failure : "out of memory");
    free(render->failure);
    render->failure = NULL;
    kept_clear(&render->kept);
    if (render->result == -EBADMSG && handle_bad_sample(item, &err))
        return;
    finish_rows(item, &render->rows, &err);
    /* Another job that comes to this item finds out for itself. */
    bad_sample_list_free(&item->replaced);
    if (is_sequential(item))
        spool_substitute(item, -1);
    else
        render->sample = render->planned.sample;
    item->substitutions = 0;
}

void item_rendered(struct item *item)
{
    struct stream *stream = item->stream;
    struct render *render = &item->render;
    item->state = ITEM_IDLE;
    stream->fetcher.rendering--;
    stream_meter_add_work(stream, &render->work);
    LIST_EACH (struct row, row, &render->rows, render.link) {
        row->at_worker = false;
        if (row->claim)
            row->claim->rendering = 0;
    }
    if (render->kept.lacked_room)
        budget_note_shortage(stream);
    if (render->result < 0) {
        handle_failure(item);
    } else {
        if (item->group)
            mixing_observe(&stream->mixing, stream, item->numbers);
        spool_release(item, false);
        count_echoes(item);
        finish_rows(item, &render->rows, NULL);
    }
    fetch_forget(item);
    item_advance(item);
    stream_wake(stream);
}

void items_trim(struct stream *stream)
{
    LIST_EACH (struct item, item, &stream->items, link)
        if (!is_away(item))
            trim(item);
}

size_t items_overhead_bytes(const struct stream *stream)
{
    /* Each has a claim, a few slots in maps, and the store's notes on its blocks. */
    const size_t companions = 4 * sizeof(struct claim) + 2 * sizeof(struct store_block);
    size_t records =
        stream->spec->source->sequential ? stream->fetcher.buffer_bytes + spools_bytes(stream) : 0;
    return stream->items_by_key.count * (item_bytes(stream) + companions) + records;
}
