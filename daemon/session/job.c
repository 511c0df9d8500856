#include "daemon/session/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/random.h"
#include "config/json_text.h"
#include "daemon/flow/budget.h"
#include "daemon/flow/stream.h"
#include "daemon/session/checkpoint.h"
#include "daemon/session/connection.h"
#include "daemon/session/replay.h"

static struct job *find_job(struct stream *stream, const char *name, uid_t user, uint64_t lineage)
{
    LIST_EACH (struct job, job, &stream->jobs, link)
        if (!strcmp(job->name, name) && job->user == user && job->lineage == lineage)
            return job;
    return NULL;
}

static struct job *job_new(struct stream *stream, const char *name, const struct order *order)
{
    struct job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->stream = stream;
    job->order = *order;
    /* Not a count, as a trainer keeps its job's name when the daemon is restarted. */
    uint64_t unique = random_key((uint64_t)now_ns(), (uint64_t)getpid()) >> 24;
    if (*name)
        snprintf(job->name, sizeof job->name, "%s", name);
    else
        snprintf(job->name, sizeof job->name, "job-%010" PRIx64, unique);
    list_init(&job->feeds);
    list_append(&stream->jobs, &job->link);
    return job;
}

void job_free_if_empty(struct job *job)
{
    if (!list_empty(&job->feeds))
        return;
    list_remove(&job->link);
    stream_note_idle(job->stream);
    retune_log_free(&job->log);
    json_decref(job->journal);
    free(job->shard_counts);
    free(job);
}

static int check_rank_is_free(const struct stream *stream, const char *name, uid_t user,
                              uint32_t rank, pid_t replacing, struct error *err)
{
    LIST_EACH (const struct feed, feed, &stream->feeds, stream_link)
        if (feed->job && !strcmp(feed->job->name, name) && feed->job->user == user &&
            feed->plan.order.rank == rank && feed->pid != replacing)
            return fail(
                err, EBUSY,
                "job \"%s\" already has a rank %u on the stream \"%s\" (pid %d); close that "
                "loader, or give this one another job",
                name, rank, stream->name, feed->pid);
    return 0;
}

static int check_joining(const struct job *job, const struct order *order,
                         const struct echo_patch *own, struct error *err)
{
    if (job->order.world_size != order->world_size)
        return fail(err, EBUSY, "world_size: job \"%s\" has %u ranks, not %u; give all the same",
                    job->name, job->order.world_size, order->world_size);
    struct echo_settings began = echo_state_as_given(&job->log.initial), asked = began;
    echo_patch_apply(own, &asked);
    if (echo_settings_differ(&asked, &began))
        return fail(err, EBUSY,
                    "echo: job \"%s\" began with other settings; give all ranks the same",
                    job->name);
    return 0;
}

static int parse_own_echo(const char *text, struct echo_patch *patch, struct error *err)
{
    json_auto_t *value = NULL;
    if (!*text)
        return 0;
    if (json_text_parse(text, strlen(text), &value, err) < 0)
        return fail(err, EINVAL, "echo: %s", err->message);
    return echo_patch_parse(value, patch, err);
}

/* What a trainer asks for. */
struct request {
    struct stream *stream;
    const char *name;
    struct caller caller;
    struct order order;
    struct echo_patch own;
    struct saved_state saved; /* its lineage is 0 if there is none */
};

static int read_request(struct daemon *daemon, const struct attach_message *message,
                        const char *state, struct request *request, struct error *err)
{
    TRY(stream_find(daemon, message->stream, &request->stream, err));
    TRY(stream_check_user(request->stream, &request->caller, err));
    const struct stream_spec *spec = request->stream->spec;
    bool undivided = spec->config->mode == MODE_EVAL && (message->flags & ATTACH_WORLD_GUESSED);
    request->name = undivided && !state ? "" : message->job;
    /* Training mustn't depend on whether the shards happen to have been read before. */
    uint64_t samples = spec->config->mode == MODE_EVAL ? source_known_samples(spec->source)
                                                       : spec->source->samples;
    request->order = (struct order){ .seed = (uint64_t)spec->config->seed,
                                     .samples = samples ? samples : UNCOUNTED_SAMPLES,
                                     .sequential = spec->source->sequential,
                                     .batch_size = spec->config->batch_size,
                                     .rank = undivided ? 0 : message->rank,
                                     .world_size = undivided ? 1 : message->world_size,
                                     .shuffled = spec->config->mode == MODE_TRAIN };
    if (request->order.rank >= request->order.world_size)
        return fail(err, EINVAL, "rank: %u isn't below world_size, which is %u", message->rank,
                    message->world_size);
    TRY(spec_check_world(spec, request->order.world_size, err));
    if (!state)
        return parse_own_echo(message->echo, &request->own, err);
    if (state_parse(state, request->stream, &request->order, &request->saved, err) < 0)
        return fail(err, err->code, "state: %s", err->message);
    return 0;
}

static int begin(struct job *job, struct request *request, struct error *err)
{
    const struct source *source = job->stream->spec->source;
    size_t shards = source->paths.count, world = job->order.world_size;
    if (source->sequential && job->order.shuffled && shards > world && shards % world &&
        shards < 8 * world)
        log_warning("stream %s: %zu shards don't divide among %zu ranks, so some samples are seen "
                    "more often than others",
                    job->stream->name, shards, world);
    job->user = request->caller.user;
    job->lineage = request->saved.lineage;
    if (job->lineage)
        return state_restore(&request->saved, job, err);
    struct echo_settings echo = job->stream->echo;
    echo_patch_apply(&request->own, &echo);
    retune_log_init(&job->log, &echo);
    return state_begin_journal(job, &echo, err);
}

static int join(struct request *request, struct connection *connection, uint32_t flags,
                struct feed **out, struct error *err)
{
    TRY(check_rank_is_free(request->stream, request->name, request->caller.user,
                           request->order.rank,
                           flags & ATTACH_REPLACING ? connection_pid(connection) : -1, err));
    struct job *job =
        find_job(request->stream, request->name, request->caller.user, request->saved.lineage);
    bool exists = job != NULL;
    if (!exists && !(job = job_new(request->stream, request->name, &request->order)))
        return fail_memory(err);
    int result =
        exists ? check_joining(job, &request->order, &request->own, err) : begin(job, request, err);
    if (result == 0)
        result = state_take_shard_counts(&request->saved, job, err);
    if (result == 0) {
        request->order.origin = job->order.origin;
        result = feed_new(job, connection, &request->order, state_step(&request->saved, job),
                          flags & ATTACH_DIRECT, out, err);
    }
    job_free_if_empty(job);
    return result;
}

static int take_reads(struct request *request, struct replay **replay, struct error *err)
{
    struct saved_state *saved = &request->saved;
    if (!saved->lineage || saved->order.world_size == request->order.world_size ||
        !request->order.shuffled ||
        find_job(request->stream, request->name, request->caller.user, saved->lineage))
        return 0;
    if (!*replay)
        return replay_new(saved, replay, err) < 0 ? error_result(err) : JOB_NEEDS_REPLAY;
    saved->reads = plan_reads(&(*replay)->plan);
    return replay_is_done(*replay) ? 0 : JOB_NEEDS_REPLAY;
}

int job_attach(struct daemon *daemon, struct connection *connection,
               const struct attach_message *message, const char *state, struct replay **replay,
               struct feed **out, struct error *err)
{
    struct request request = { .caller = caller_of_user(connection_user(connection)) };
    int result = read_request(daemon, message, state, &request, err);
    if (result == 0)
        result = take_reads(&request, replay, err);
    if (result == 0)
        result = join(&request, connection, message->flags, out, err);
    saved_state_free(&request.saved);
    return result;
}

uint64_t job_open_step(const struct job *job)
{
    uint64_t step = 0;
    LIST_EACH (const struct feed, feed, &job->feeds, job_link)
        step = MAX(step, feed_open_step(feed));
    return step;
}

const struct echo_state *job_echo(const struct job *job)
{
    return retune_log_state(&job->log, job_open_step(job));
}

int job_prepare_retune(struct job *job, int64_t step, struct error *err)
{
    if (step >= 0 && (uint64_t)step < job_open_step(job))
        return fail(err, EBUSY, "step: job \"%s\" has passed %" PRId64 "; the earliest is %" PRIu64,
                    job->name, step, job_open_step(job));
    return retune_log_reserve(&job->log) ? 0 : fail_memory(err);
}

void job_retune(struct job *job, const struct retune *retune)
{
    const struct echo_state *state = retune_log_state(&job->log, retune->step);
    struct echo_settings before = echo_state_as_given(state), after = before;
    echo_patch_apply(&retune->patch, &after);
    /* A retune for a later step is kept even so, as others may come before it. But each of a job's
     * ranks may well ask for the same one. */
    size_t earlier = retune_log_count_through(&job->log, retune->step);
    const struct retune *last = earlier ? &job->log.retunes[earlier - 1] : NULL;
    bool repeats = last && last->step == retune->step && last->patch.keys == retune->patch.keys;
    if (!echo_settings_differ(&before, &after) && (repeats || retune->step == job_open_step(job)))
        return;
    retune_log_add(&job->log, retune);
    state_record_retune(job, retune);
    state = retune_log_state(&job->log, retune->step);
    log_info("stream %s: job %s: from step %" PRIu64 ": factor %g%s, %s%s, buffer %u, %s (%s)",
             job->stream->name, job->name, retune->step, echo_state_choice(state).factor,
             state->auto_factor ? " (auto)" : "", echo_point_names[state->settings.point],
             state->auto_point ? " (auto)" : "", state->settings.buffer,
             echo_schedule_names[state->settings.schedule], retune->reason);
}

static bool is_settled(const struct job *job)
{
    LIST_EACH (const struct feed, feed, &job->feeds, job_link)
        if (!schedule_settled(feed->plan.schedule))
            return false;
    return true;
}

void job_observe(struct job *job, int64_t now)
{
    if (now - job->observed_at < TUNER_INTERVAL_NS)
        return;
    job->observed_at = now;
    measure_update(job->stream, now);
    budget_note_growth(job->stream);
    if (job->stream->spec->config->mode == MODE_EVAL)
        return;
    struct supply supply = measure_supply(job, now);
    struct retune retune;
    budget_warn_of_misses(job, &supply, now);
    if (retune_log_reserve(&job->log) &&
        tuner_decide(&job->tuner, now, job_echo(job), &supply, is_settled(job), &retune)) {
        retune.step = job_open_step(job);
        job_retune(job, &retune);
    }
}
