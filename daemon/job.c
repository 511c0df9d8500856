#include "daemon/job.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "api/json_text.h"
#include "base/log.h"
#include "daemon/budget.h"
#include "daemon/stream.h"

static struct job *find_job(struct stream *stream, const char *name)
{
    LIST_EACH (struct job, job, &stream->jobs, link)
        if (!strcmp(job->name, name))
            return job;
    return NULL;
}

static struct job *job_new(struct stream *stream, const char *name, uint32_t world_size,
                           const struct echo_patch *own)
{
    struct job *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->stream = stream;
    job->world_size = world_size;
    snprintf(job->name, sizeof job->name, "%s", name);
    while (!*job->name || find_job(stream, job->name))
        snprintf(job->name, sizeof job->name, "job-%" PRIu64, ++stream->daemon->jobs_made);
    struct echo_settings echo = stream->echo;
    echo_patch_apply(own, &echo);
    retune_log_init(&job->log, &echo);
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
    free(job);
}

static int check_joining(const struct job *job, const struct order *order,
                         const struct echo_patch *own, struct error *err)
{
    LIST_EACH (const struct feed, feed, &job->feeds, job_link)
        if (feed->plan.order.rank == order->rank)
            return fail(
                err, EBUSY,
                "job \"%s\" already has a rank %u on the stream \"%s\" (pid %d); close that "
                "loader, or give this one another job",
                job->name, order->rank, job->stream->name, feed->pid);
    if (job->world_size != order->world_size)
        return fail(err, EBUSY, "world_size: job \"%s\" has %u ranks, not %u; give all the same",
                    job->name, job->world_size, order->world_size);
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

int job_attach(struct daemon *daemon, struct connection *connection,
               const struct attach_message *message, struct feed **out, struct error *err)
{
    struct stream *stream;
    struct echo_patch own = { 0 };
    TRY(stream_find(daemon, message->stream, &stream, err));
    TRY(parse_own_echo(message->echo, &own, err));
    const struct stream_config *config = stream->pipeline->config;
    struct order order = { .seed = (uint64_t)config->seed,
                           .samples = stream->pipeline->source->samples,
                           .batch_size = config->batch_size,
                           .rank = message->rank,
                           .world_size = message->world_size,
                           .shuffled = config->mode == MODE_TRAIN };
    const char *name = message->job;
    if (config->mode == MODE_EVAL && (message->flags & ATTACH_WORLD_GUESSED)) {
        order.rank = 0;
        order.world_size = 1;
        name = "";
    }
    if (order.rank >= order.world_size)
        return fail(err, EINVAL, "rank: %u isn't below world_size, which is %u", order.rank,
                    order.world_size);
    TRY(pipeline_check_world(stream->pipeline, order.world_size, err));

    struct job *job = find_job(stream, name);
    if (job)
        TRY(check_joining(job, &order, &own, err));
    else
        job = job_new(stream, name, order.world_size, &own);
    if (!job)
        return fail_memory(err);
    int result = feed_new(job, connection, &order, message->flags & ATTACH_DIRECT, out, err);
    job_free_if_empty(job);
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
    /* A retune for a later step is kept even so, as others may come before it. */
    if (!echo_settings_differ(&before, &after) && retune->step == job_open_step(job))
        return;
    retune_log_add(&job->log, retune);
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
    if (job->stream->pipeline->config->mode == MODE_EVAL)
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
