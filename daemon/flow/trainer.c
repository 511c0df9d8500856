#include "daemon/flow/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/shared_memory.h"
#include "base/text.h"
#include "daemon/flow/budget.h"
#include "daemon/flow/stream.h"
#include "daemon/session/checkpoint.h"
#include "daemon/session/connection.h"
#include "daemon/session/job.h"
#include "daemon/stats/long_wait.h"

#define ACTIVE_NS (5 * SECOND)
#define LATE_NS (250 * MILLISECOND)
enum {
    MIN_READ_AHEAD = 2 * READER_DEPTH,
    LATE_STEPS = 4,
    SHARING_STEPS = 256, /* a job further behind than this goes on alone */
};

static const struct stream_spec *spec_of(const struct feed *feed)
{
    return feed->stream->spec;
}

bool feed_is_waiting(const struct feed *feed)
{
    return feed->waiting_since && feed->next_send == feed->next_take;
}

static size_t ring_bytes(const struct feed *feed)
{
    return feed->slot_count * spec_of(feed)->layout.slot_bytes;
}

static uint64_t first_uses(unsigned count)
{
    return UINT64_MAX >> (64 - count);
}

static void expect_uses(struct feed *feed)
{
    const struct echo_settings *echo =
        &retune_log_state(&feed->job->log, feed->plan.step)->settings;
    bool echoes = spec_of(feed)->config->mode == MODE_TRAIN;
    feed->expected_uses = first_uses(echoes ? (unsigned)divide_up(echo->factor, FACTOR_ONE) : 1);
    feed->expected_point = spec_point(spec_of(feed), echo->point);
}

static void feed_free(struct feed *feed)
{
    if (feed->ring)
        munmap(feed->ring, ring_bytes(feed));
    budget_return_ring(feed->stream, feed->slot_count);
    for (unsigned i = 0; i < feed->slot_count; i++)
        free(feed->batches[i].rows);
    close_fd(&feed->journal_fd);
    plan_destroy(&feed->plan);
    list_remove(&feed->stream_link);
    free(feed->uses);
    free(feed);
}

uint64_t feed_samples(const struct feed *feed)
{
    return feed->plan.order.samples == UNCOUNTED_SAMPLES ? 0 : feed->plan.order.samples;
}

uint64_t feed_epoch_steps(const struct feed *feed)
{
    uint32_t given = spec_of(feed)->config->epoch_steps;
    return given ? given : feed_samples(feed) ? order_steps(&feed->plan.order) : 0;
}

static void greet(struct feed *feed, int definition_fd, int ring_fd)
{
    struct welcome_message welcome = spec_of(feed)->layout;
    welcome.rank = feed->plan.order.rank;
    welcome.world_size = feed->plan.order.world_size;
    welcome.slot_count = feed->slot_count;
    welcome.samples = feed_samples(feed);
    welcome.epoch_steps = feed_epoch_steps(feed);
    memcpy(welcome.job, feed->job->name, sizeof welcome.job);
    welcome.step = feed->next_take;
    welcome.earliest_step = feed->plan.order.origin.step;
    connection_send(feed->connection, &(uint32_t){ MESSAGE_JOURNAL }, sizeof(uint32_t),
                    feed->journal_fd);
    connection_send(feed->connection, &(uint32_t){ MESSAGE_DEFINITION }, sizeof(uint32_t),
                    definition_fd);
    connection_send(feed->connection, &welcome, sizeof welcome, ring_fd);
}

/* Returns the ring's descriptor. */
static int build(struct feed *feed, struct job *job, const struct order *order, struct error *err)
{
    TRY(budget_take_ring(feed->stream, &feed->slot_count, err));
    feed->uses = calloc(order->batch_size, sizeof *feed->uses);
    if (!feed->uses || plan_init(&feed->plan, order, &job->log) < 0)
        return fail_memory(err);
    for (unsigned i = 0; i < feed->slot_count; i++) {
        list_init(&feed->batches[i].bad);
        feed->batches[i].rows = calloc(order->batch_size, sizeof(struct row));
        if (!feed->batches[i].rows)
            return fail_memory(err);
    }
    int fd = shared_memory_new("echod-ring", ring_bytes(feed), SHARE_WRITABLE, &feed->ring);
    if (fd < 0)
        return fail(err, -fd, "cannot make a ring of %s: %m", text_size(ring_bytes(feed)).text);
    for (unsigned i = 0; i < feed->slot_count; i++)
        feed->batches[i].slot.memory = feed->ring + i * spec_of(feed)->layout.slot_bytes;
    return fd;
}

int feed_new(struct job *job, struct connection *connection, const struct order *order,
             uint64_t step, bool direct, struct feed **out, struct error *err)
{
    struct feed *feed = calloc(1, sizeof *feed);
    if (!feed)
        return fail_memory(err);
    feed->stream = job->stream;
    list_append(&job->stream->feeds, &feed->stream_link);
    feed->journal_fd = state_open_journal(job, err);
    AUTO_CLOSE int definition_fd =
        feed->journal_fd < 0 ? feed->journal_fd : state_open_definition(job, err);
    AUTO_CLOSE int ring_fd = definition_fd < 0 ? definition_fd : build(feed, job, order, err);
    if (ring_fd < 0) {
        feed_free(feed);
        return ring_fd;
    }
    feed->job = job;
    feed->connection = connection;
    feed->pid = connection_pid(connection);
    feed->direct = direct;
    feed->next_take = feed->next_send = step;
    feed->has_sought = true;
    feed->active_at = now_ns();
    list_append(&job->feeds, &feed->job_link);
    expect_uses(feed);
    greet(feed, definition_fd, ring_fd);
    budget_rebalance(job->stream->daemon);
    stream_wake(job->stream);
    log_info("stream %s: job %s: rank %u of %u attached (pid %d)", job->stream->name, job->name,
             order->rank, order->world_size, feed->pid);
    *out = feed;
    return 0;
}

/* Claims are only a forecast here, so running out of memory just cuts them short. */
static void claim_until(struct feed *feed, uint64_t end)
{
    feed->claimed_until = MAX(feed->claimed_until, plan_reads(&feed->plan));
    while (feed->claimed_until < end && claim_get(feed, feed->claimed_until))
        feed->claimed_until++;
}

/* Keeping things for a trainer that has stopped would cost the others copies and fresh pages. */
static bool keeps_pace(const struct feed *feed, int64_t now)
{
    uint64_t usual_ns =
        (feed->totals.busy_ns + feed->totals.waited_ns) / MAX(feed->totals.steps, 1);
    return feed_is_waiting(feed) ||
           (uint64_t)(now - feed->active_at) < MAX(LATE_STEPS * usual_ns, (uint64_t)LATE_NS);
}

/* Jobs a little behind claim what this one is about to make, so that it is kept for them. */
static void invite_followers(struct feed *leader, uint64_t end)
{
    const struct order *order = &leader->plan.order;
    int64_t now = now_ns();
    LIST_EACH (struct feed, feed, &leader->stream->feeds, stream_link) {
        if (feed == leader || !feed->job || feed->plan.step < feed->next_take ||
            !order_equals(&feed->plan.order, order) || feed->claimed_until >= end ||
            !keeps_pace(feed, now))
            continue;
        uint64_t reach = (uint64_t)SHARING_STEPS * order->batch_size /
                         (uint64_t)__builtin_popcountll(feed->expected_uses);
        if (end <= plan_reads(&feed->plan) + reach && budget_has_room_to_share(leader->stream))
            claim_until(feed, end);
    }
}

static int request_row(struct feed *feed, struct batch *batch, struct use use)
{
    struct claim *claim = claim_get(feed, use.read);
    if (!claim)
        return -ENOMEM;
    /* After a seek, a read may first turn up with a later use. */
    if (!claim->planned) {
        claim->planned = true;
        claim->pending = first_uses(use.count) & ~(use_bit(use.number) - 1);
        claim->point = spec_point(spec_of(feed), use.point);
    }
    struct row *row = &batch->rows[batch->row_count];
    *row = (struct row){ .batch = batch,
                         .render = { .slot = &batch->slot,
                                     .index = batch->row_count,
                                     .use = use.number,
                                     .point = claim->point,
                                     .direct = feed->direct } };
    batch->row_count++;
    batch->unfinished++;
    claim_request_row(claim, row);
    return 0;
}

static int plan_step(struct feed *feed, struct batch *batch)
{
    batch_begin(batch, feed->plan.step);
    expect_uses(feed);
    int count = plan_next(&feed->plan, feed->uses);
    TRY(count);
    invite_followers(feed, plan_reads(&feed->plan));
    for (int i = 0; i < count; i++)
        TRY(request_row(feed, batch, feed->uses[i]));
    return 0;
}

static uint64_t read_ahead_reads(const struct feed *feed)
{
    return MAX(MIN_READ_AHEAD, 2 * (uint64_t)feed->plan.order.batch_size);
}

uint64_t feed_read_window(const struct feed *feed)
{
    return read_ahead_reads(feed) + (uint64_t)STEPS_AHEAD * feed->plan.order.batch_size;
}

/* In bursts, so that reads overlap and their timing shows what the source can do. */
static void read_ahead(struct feed *feed)
{
    uint64_t next = plan_reads(&feed->plan), part = order_part(&feed->plan.order);
    uint64_t window = MIN(read_ahead_reads(feed), part);
    /* An evaluation of unknown length has to see two steps past the one that it plans. */
    if (!feed_epoch_steps(feed))
        window = 2 * (window + feed->plan.order.batch_size);
    if (!window || feed->dormant || feed->fetched_until > next + window / 2)
        return;
    claim_until(feed, next + window);
    feed->fetched_until = MAX(feed->fetched_until, next);
    for (; feed->fetched_until < MIN(next + window, feed->claimed_until); feed->fetched_until++)
        claim_read_ahead(map_get(&feed->claims, feed->fetched_until));
}

static struct batch *find_batch(struct feed *feed, enum batch_state state, const uint64_t *step)
{
    for (struct batch *batch = feed->batches; batch < feed->batches + feed->slot_count; batch++)
        if (batch->state == state && (!step || batch->step == *step))
            return batch;
    return NULL;
}

/* A sequence only goes forwards, so the reads that still have echoes are asked for in order. */
static int fetch_owed_reads(struct feed *feed)
{
    AUTO_FREE uint64_t *reads = NULL;
    int64_t count = schedule_owed_reads(feed->plan.schedule, &reads);
    for (int64_t i = 0; i < count; i++) {
        struct claim *claim = claim_get(feed, reads[i]);
        if (!claim)
            return -ENOMEM;
        claim_read_ahead(claim);
    }
    return count < 0 ? -ENOMEM : 0;
}

static void drop_plans(struct feed *feed);

/* An evaluation's last two steps depend on its length, so they wait until that is known. */
static bool can_plan(struct feed *feed)
{
    if (feed_epoch_steps(feed))
        return true;
    const struct source *source = spec_of(feed)->source;
    struct order *order = &feed->plan.order;
    uint64_t samples = source_known_samples(source), assumed = plan_reads(&feed->plan);
    if (!samples)
        return source->tally->records_at_least / order->batch_size / order->world_size >=
               feed->plan.step + 2;
    order->samples = samples;
    if (plan_reads(&feed->plan) != assumed)
        drop_plans(feed);
    return true;
}

static int plan_ahead(struct feed *feed)
{
    if (feed->plan.step < feed->next_take) {
        uint64_t effort = divide_up(SEEK_ROWS_AT_ONCE, feed->plan.order.batch_size);
        TRY(plan_seek(&feed->plan, feed->next_take, effort));
        stream_wake(feed->stream);
        return 0;
    }
    if (feed->has_sought && feed->plan.order.sequential && feed->plan.schedule)
        TRY(fetch_owed_reads(feed));
    feed->has_sought = false;
    /* The lowest free slot is used, so slots that a trainer never needs are never touched. */
    for (struct batch *batch; feed->plan.step < feed->next_take + STEPS_AHEAD && can_plan(feed) &&
                              (batch = find_batch(feed, BATCH_FREE, NULL));)
        TRY(plan_step(feed, batch));
    read_ahead(feed);
    return 0;
}

/* Either more than half of all samples are known to be bad, or this trainer has met so many that
 * chance can't explain it. */
static void check_bad_share(const struct feed *feed, struct batch *batch)
{
    uint64_t known = feed->stream->bad.distinct, samples = feed->plan.order.samples;
    uint64_t bad = feed->totals.bad + batch->counts.bad;
    uint64_t tried = bad + feed->totals.fresh + batch->counts.fresh;
    /* An evaluation goes in source order, where bad samples may well come all together. */
    bool by_sampling = spec_of(feed)->config->mode == MODE_TRAIN &&
                       2.0 * (double)bad > (double)tried + 6 * sqrt((double)tried);
    if (list_empty(&batch->bad) || (2 * known <= samples && !by_sampling))
        return;
    struct error err;
    error_set(&err, EBADMSG, "most samples are bad (%" PRIu64 " of %" PRIu64 "); for one: %s",
              by_sampling ? bad : known, by_sampling ? tried : samples,
              LIST_FIRST(&batch->bad, struct bad_sample, link)->message);
    batch_fail(batch, &err);
}

static void add_totals(struct feed *feed, const struct totals *more)
{
    totals_add(&feed->totals, more);
    totals_add(&feed->job->totals, more);
    totals_add(&feed->stream->totals, more);
}

static void deliver(struct feed *feed)
{
    struct batch *batch;
    while ((batch = find_batch(feed, BATCH_FILLING, &feed->next_send))) {
        if (!batch->failure.code) {
            if (batch->unfinished)
                return;
            batch_seal(batch, spec_of(feed));
            check_bad_share(feed, batch);
        }
        if (batch->failure.code) {
            /* The trainer first gets every batch that came before. */
            if (feed->next_take == batch->step) {
                struct error err = batch->failure;
                add_totals(feed, &(struct totals){ .bad = batch->counts.bad });
                feed_fail(feed, &err);
            }
            return;
        }
        batch->state = BATCH_SENT;
        feed->next_send++;
        state_refresh_journal(feed);
        connection_send_batch(feed->connection, batch, (uint32_t)(batch - feed->batches),
                              feed->seeks);
    }
}

void feed_pump(struct feed *feed)
{
    if (feed->job && plan_ahead(feed) < 0) {
        struct error err;
        error_set(&err, ENOMEM, "the daemon is out of memory");
        feed_fail(feed, &err);
    }
    if (feed->job)
        deliver(feed);
    if (!feed->connection && !find_batch(feed, BATCH_ABANDONED, NULL))
        feed_free(feed);
}

static void note_activity(struct feed *feed, int64_t now)
{
    feed->active_at = now;
    feed->dormant = false;
    stream_wake(feed->stream);
}

bool feed_take(struct feed *feed, const struct trainer_message *message)
{
    if (message->slot >= feed->slot_count)
        return false;
    struct batch *batch = &feed->batches[message->slot];
    if (batch->state != BATCH_SENT || batch->step != feed->next_take)
        return false;
    batch->state = BATCH_HELD;
    feed->next_take++;
    if (!feed->job)
        return true;

    /* The wait for a first batch says nothing about the pace. */
    if (message->busy_ns) {
        batch->counts.busy_ns = message->busy_ns;
        batch->counts.waited_ns = message->waited_ns;
        step_times_add(&feed->times, (double)message->busy_ns / SECOND,
                       (double)message->waited_ns / SECOND);
    }
    int64_t now = now_ns();
    add_totals(feed, &batch->counts);
    feed->waiting_since = 0;
    note_activity(feed, now);
    job_observe(feed->job, now);
    return true;
}

bool feed_release(struct feed *feed, uint32_t slot)
{
    if (slot >= feed->slot_count || feed->batches[slot].state != BATCH_HELD)
        return false;
    batch_release(&feed->batches[slot]);
    stream_wake(feed->stream);
    return true;
}

void feed_note_waiting(struct feed *feed)
{
    /* A batch that has been sent crossed this message on the way. */
    if (feed->next_send == feed->next_take)
        feed->waiting_since = now_ns();
    if (feed->job)
        silence_watch(feed->stream);
    note_activity(feed, now_ns());
}

static void release_batches(struct feed *feed, enum batch_state state)
{
    for (struct batch *batch; (batch = find_batch(feed, state, NULL));)
        batch_release(batch);
}

static void drop_plans(struct feed *feed)
{
    release_batches(feed, BATCH_FILLING);
    struct map claims = feed->claims;
    feed->claims = (struct map){ 0 };
    for (size_t i = 0; i < claims.capacity; i++)
        if (claims.slots[i].value)
            claim_drop(claims.slots[i].value);
    map_free(&claims);
    feed->claimed_until = feed->fetched_until = 0;
    feed->has_sought = true;
    stream_wake(feed->stream);
}

bool feed_seek(struct feed *feed, uint64_t step)
{
    if (step > MAX_STEP || step < feed->plan.order.origin.step)
        return false;
    feed->seeks++;
    release_batches(feed, BATCH_SENT);
    if (!feed->job)
        return true;
    drop_plans(feed);
    feed->next_take = feed->next_send = step;
    note_activity(feed, now_ns());
    if (plan_seek(&feed->plan, step, 0) < 0) {
        struct error err;
        error_set(&err, ENOMEM, "the daemon is out of memory");
        feed_fail(feed, &err);
    }
    return true;
}

void feed_leave(struct feed *feed)
{
    struct job *job = feed->job;
    if (!job)
        return;
    log_info("stream %s: job %s: rank %u left at step %" PRIu64, feed->stream->name, job->name,
             feed->plan.order.rank, feed->next_take);
    drop_plans(feed);
    list_remove(&feed->job_link);
    feed->job = NULL;
    feed->spool = NULL;
    job_free_if_empty(job);
    budget_request_rebalance(feed->stream->daemon);
}

void feed_fail(struct feed *feed, const struct error *err)
{
    if (!feed->job)
        return;
    if (err->code != ESHUTDOWN && err->code != ERESTART)
        log_error("stream %s: job %s: %s", feed->stream->name, feed->job->name, err->message);
    feed_leave(feed);
    connection_send_error(feed->connection, err);
}

void feed_close(struct feed *feed)
{
    feed_leave(feed);
    release_batches(feed, BATCH_SENT);
    release_batches(feed, BATCH_HELD);
    feed->connection = NULL;
    stream_wake(feed->stream);
}

uint64_t feed_open_step(const struct feed *feed)
{
    return MAX(feed->plan.step, feed->next_take);
}

bool feed_is_active(const struct feed *feed, int64_t now)
{
    return feed_is_waiting(feed) || now - feed->active_at < ACTIVE_NS;
}

struct pace feed_pace(const struct feed *feed, int64_t now)
{
    return step_times_pace(
        &feed->times, feed_is_waiting(feed) ? (double)(now - feed->waiting_since) / SECOND : 0);
}
