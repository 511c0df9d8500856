#include "daemon/session/checkpoint.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "base/random.h"
#include "base/text.h"
#include "config/json_text.h"
#include "daemon/flow/stream.h"
#include "daemon/session/connection.h"

enum { STATE_VERSION = 1 };
/* Journals with shard counts are renewed at up to a megabyte a second. */
#define JOURNAL_NS_PER_BYTE 1000

/* Those that decide what a batch holds. The source's path isn't one, so data may move. */
static const char *const fingerprinted[] = { "mode",        "batch_size", "seed",
                                             "epoch_steps", "fields",     "augment" };

static char *dump(const json_t *value, size_t flags)
{
    return json_dumps(value,
                      flags | JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(REAL_DIGITS));
}

static json_t *fingerprint(const struct stream *stream)
{
    const struct source *source = stream->spec->source;
    char hash[20];
    snprintf(hash, sizeof hash, "%016" PRIx64, source->fingerprint);
    json_t *print = json_pack("{sI ss}", "samples", (json_int_t)source->samples, "data", hash);
    for (size_t i = 0; i < COUNT_OF(fingerprinted); i++)
        json_object_set(print, fingerprinted[i],
                        json_object_get(stream->declared, fingerprinted[i]));
    json_object_set_new(
        print, "order",
        json_string(read_order_names[source->sequential ? ORDER_SHARDS : ORDER_GLOBAL]));
    if (source->sequential) {
        json_object_set_new(print, "shuffle_buffer",
                            json_integer(stream->spec->config->shuffle_buffer));
        /* An evaluation is the same whether or not its shards could be counted beforehand. */
        if (stream->spec->config->mode == MODE_EVAL)
            json_object_del(print, "samples");
    }
    if (source->format == FORMAT_TOKENS)
        json_object_set_new(print, "sequence_length", json_integer(source->windows.length));
    return print;
}

int state_begin_journal(struct job *job, const struct echo_settings *initial, struct error *err)
{
    const struct origin *origin = &job->order.origin;
    json_decref(job->journal);
    /* The retunes come last, so that more can be appended to the text. */
    job->journal =
        json_pack("{si so si s[III] so s[]}", "version", STATE_VERSION, "fingerprint",
                  fingerprint(job->stream), "world_size", job->order.world_size, "origin",
                  (json_int_t)origin->step, (json_int_t)origin->pass, (json_int_t)origin->position,
                  "echo", echo_settings_show(initial), "retunes");
    return job->journal ? 0 : fail_memory(err);
}

static bool write_all(int fd, const char *text, size_t length)
{
    return write(fd, text, length) == (ssize_t)length;
}

static int open_text(const char *text, size_t length, struct error *err)
{
    int fd = memfd_create("echod-state", MFD_CLOEXEC);
    if (fd >= 0 && fcntl(fd, F_SETFL, O_APPEND) == 0 && write_all(fd, text, length))
        return fd;
    error_set(err, errno, "cannot make a file for the trainer's state: %m");
    close_fd(&fd);
    return error_result(err);
}

static bool needs_shard_counts(const struct job *job)
{
    const struct source *source = job->stream->spec->source;
    return source->sequential && !source->samples;
}

static int64_t shard_count(const struct job *job, size_t file)
{
    if (job->shard_counts && job->shard_counts[file] >= 0)
        return job->shard_counts[file];
    return job->stream->spec->source->tally->records[file];
}

/* Pairs of a count, which is -1 for unknown, and how many shards in a row have it. */
static json_t *describe_shard_counts(const struct job *job)
{
    json_t *runs = json_array();
    for (size_t file = 0, files = job->stream->spec->source->paths.count, run; file < files;
         file += run) {
        int64_t count = shard_count(job, file);
        for (run = 1; file + run < files && shard_count(job, file + run) == count;)
            run++;
        if (json_array_append_new(runs, json_pack("[II]", (json_int_t)count, (json_int_t)run)) < 0)
            break;
    }
    return runs;
}

int state_take_shard_counts(const struct saved_state *state, struct job *job, struct error *err)
{
    size_t files = job->stream->spec->source->paths.count, file = 0, index;
    json_t *pair;
    if (!state->shards || !needs_shard_counts(job))
        return 0;
    if (!job->shard_counts && (job->shard_counts = calloc(files, sizeof *job->shard_counts)))
        memset(job->shard_counts, -1, files * sizeof *job->shard_counts);
    if (!job->shard_counts)
        return fail_memory(err);
    json_array_foreach (state->shards, index, pair) {
        json_int_t count, run;
        if (json_unpack(pair, "[II]", &count, &run) < 0 || count > UINT32_MAX ||
            (uint64_t)run > files - file)
            return fail(err, EINVAL, "state: its counts of shards are damaged");
        for (; run--; file++)
            job->shard_counts[file] = MAX(job->shard_counts[file], count);
    }
    return 0;
}

int state_open_journal(const struct job *job, struct error *err)
{
    json_auto_t *journal = needs_shard_counts(job)
                               ? json_pack("{so}", "shards", describe_shard_counts(job))
                               : json_object();
    AUTO_FREE char *text = json_object_update(journal, job->journal) < 0 ? NULL : dump(journal, 0);
    return text ? open_text(text + 1, strlen(text) - strlen("{]}"), err) : fail_memory(err);
}

void state_refresh_journal(struct feed *feed)
{
    struct error err;
    if (!needs_shard_counts(feed->job) || feed->journal_fd < 0)
        return;
    size_t counted = feed->stream->spec->source->tally->counted_files;
    if (counted == feed->journaled_shards || now_ns() < feed->journal_rests_until)
        return;
    int fd = state_open_journal(feed->job, &err);
    if (fd < 0)
        return;
    close(feed->journal_fd);
    feed->journal_fd = fd;
    feed->journaled_shards = counted;
    feed->journal_rests_until = now_ns() + lseek(fd, 0, SEEK_END) * JOURNAL_NS_PER_BYTE;
    connection_send(feed->connection, &(uint32_t){ MESSAGE_JOURNAL }, sizeof(uint32_t), fd);
}

int state_open_definition(const struct job *job, struct error *err)
{
    const struct stream *stream = job->stream;
    json_auto_t *definition = stream_settings(stream);
    if (!stream->transient || stream->config_hash)
        json_object_set_new(definition, "name", json_string(stream->name));
    if (job->user != stream->owner)
        stream_settings_hide_secrets(definition);
    AUTO_FREE char *text = dump(definition, 0);
    return text ? open_text(text, strlen(text), err) : fail_memory(err);
}

/* `auto` is true, or the ranks that a decision was made for where the job has others elsewhere. */
static json_t *describe_retune(const struct job *job, const struct retune *retune)
{
    json_t *entry = echo_patch_show(&retune->patch);
    json_object_set_new(entry, "step", json_integer((json_int_t)retune->step));
    if (!retune->automatic)
        return entry;
    size_t local = list_length(&job->feeds);
    json_t *ranks = local && local < job->order.world_size ? json_array() : json_true();
    LIST_EACH (const struct feed, feed, &job->feeds, job_link)
        json_array_append_new(ranks, json_integer(feed->plan.order.rank));
    json_object_set_new(entry, "auto", ranks);
    return entry;
}

void state_record_retune(struct job *job, const struct retune *retune)
{
    json_t *retunes = json_object_get(job->journal, "retunes");
    json_auto_t *entry = describe_retune(job, retune);
    AUTO_FREE char *text = dump(entry, 0);
    AUTO_FREE char *piece =
        text ? text_format("%s%s", json_array_size(retunes) ? "," : "", text) : NULL;
    bool recorded = piece && json_array_append(retunes, entry) == 0;
    if (!recorded) {
        json_decref(job->journal);
        job->journal = NULL;
    }
    /* A state that lacks a retune would resume wrongly. Without its journal, saving fails. */
    LIST_EACH (struct feed, feed, &job->feeds, job_link)
        if ((!recorded || !write_all(feed->journal_fd, piece, strlen(piece))) &&
            ftruncate(feed->journal_fd, 0) == 0) {
            close(feed->journal_fd);
            feed->journal_fd = -1;
        }
}

/* Keys that a later version has added to the stream's side don't count. */
static bool agrees(json_t *saved, json_t *present)
{
    const char *key;
    json_t *value;
    size_t index;
    if (json_is_object(saved) && json_is_object(present)) {
        json_object_foreach (saved, key, value)
            if (!agrees(value, json_object_get(present, key)))
                return false;
        return true;
    }
    if (!json_is_array(saved) || json_array_size(saved) != json_array_size(present))
        return json_equal(saved, present);
    json_array_foreach (saved, index, value)
        if (!agrees(value, json_array_get(present, index)))
            return false;
    return true;
}

static int check_fingerprint(json_t *saved, const struct stream *stream, struct error *err)
{
    json_auto_t *present = fingerprint(stream);
    char differences[700] = "";
    const char *key;
    json_t *value;
    json_object_foreach (present, key, value) {
        json_t *then = json_object_get(saved, key);
        bool lacks_a_field =
            !strcmp(key, "fields") && json_object_size(then) != json_object_size(value);
        if (agrees(then, value) && !lacks_a_field)
            continue;
        AUTO_FREE char *was = dump(then, 0), *is = dump(value, 0);
        if (!strcmp(key, "data"))
            text_append(differences, sizeof differences, "; the samples' names or sizes differ");
        else
            text_append(differences, sizeof differences, "; %s was %.150s and is %.150s", key,
                        was ? was : "absent", is ? is : "?");
    }
    if (*differences)
        return fail(err, EINVAL,
                    "it was saved with other data or settings than the stream \"%s\" has: %s",
                    stream->name, differences + 2);
    return 0;
}

static bool lists_rank(const json_t *ranks, uint32_t rank)
{
    for (size_t i = 0; i < json_array_size(ranks); i++)
        if (json_integer_value(json_array_get(ranks, i)) == rank)
            return true;
    return false;
}

static int parse_retune(json_t *saved, const struct order *order, struct saved_state *state,
                        struct error *err)
{
    json_auto_t *entry = json_copy(saved);
    const json_t *automatic = json_object_get(saved, "auto");
    struct retune_request request;
    json_object_del(entry, "auto");
    TRY(retune_request_parse(entry, &request, err));
    if (request.step < 0)
        return fail(err, EINVAL, "one of its retunes has no step");
    if (json_is_array(automatic) && order->world_size == state->order.world_size &&
        !lists_rank(automatic, order->rank))
        return fail(err, EINVAL,
                    "it was saved on another machine than that of rank %u. Under auto each machine "
                    "retunes by itself, so save a state on each, and load each machine's own",
                    order->rank);
    if (!retune_log_reserve(&state->log))
        return fail_memory(err);
    retune_log_add(&state->log, &(struct retune){ .step = (uint64_t)request.step,
                                                  .patch = request.patch,
                                                  .automatic = automatic != NULL,
                                                  .reason = "from a saved state" });
    return 0;
}

static int parse_place(struct saved_state *state, const struct order *order, struct error *err)
{
    json_int_t step, world_size, origin[3];
    if (json_unpack(state->journal, "{sI sI s[III]}", "step", &step, "world_size", &world_size,
                    "origin", &origin[0], &origin[1], &origin[2]) < 0 ||
        (uint64_t)step > MAX_STEP || world_size < 1 || world_size > INT32_MAX ||
        (uint64_t)origin[0] > (uint64_t)step || (uint64_t)origin[1] > MAX_STEP ||
        (uint64_t)origin[2] > order->samples)
        return fail(err, EINVAL, "its step, world_size or origin is missing or damaged");
    state->step = (uint64_t)step;
    state->order = *order;
    state->order.rank = 0;
    state->order.world_size = (uint32_t)world_size;
    state->order.origin =
        (struct origin){ (uint64_t)origin[0], (uint64_t)origin[1], (uint64_t)origin[2] };
    return order_steps(&state->order) ? 0 : fail(err, EINVAL, "its world_size is damaged");
}

int state_parse(const char *text, const struct stream *stream, const struct order *order,
                struct saved_state *state, struct error *err)
{
    TRY(json_text_parse(text, strlen(text), &state->journal, err));
    json_t *root = state->journal, *retunes = json_object_get(root, "retunes"), *retune;
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    if (version > STATE_VERSION)
        return fail(err, EINVAL,
                    "it has version %lld, and this daemon reads up to %d; upgrade echod", version,
                    STATE_VERSION);
    if (version < 1 || !json_is_array(retunes) || !json_object_get(root, "echo"))
        return fail(err, EINVAL, "this isn't the state of an echod loader");
    TRY(check_fingerprint(json_object_get(root, "fingerprint"), stream, err));
    TRY(parse_place(state, order, err));

    struct echo_patch initial = { .values = stream->echo };
    size_t index;
    TRY(echo_patch_parse(json_object_get(root, "echo"), &initial, err));
    retune_log_init(&state->log, &initial.values);
    json_array_foreach (retunes, index, retune)
        TRY(parse_retune(retune, order, state, err));

    state->shards = json_incref(json_object_get(root, "shards"));
    json_object_del(root, "shards");
    /* Ranks may be a step apart when their daemon dies. A new world size makes the step matter. */
    if (order->world_size == state->order.world_size)
        json_object_del(root, "step");
    AUTO_FREE char *canonical = dump(root, JSON_SORT_KEYS);
    state->lineage = canonical ? random_key_text(0, canonical) | 1 : 0;
    return canonical ? 0 : fail_memory(err);
}

void saved_state_free(struct saved_state *state)
{
    retune_log_free(&state->log);
    json_decref(state->journal);
    json_decref(state->shards);
}

static int add_retune(struct job *job, struct retune retune, uint64_t step, struct error *err)
{
    if (!retune_log_reserve(&job->log))
        return fail_memory(err);
    retune.step = MAX(step, job->order.origin.step);
    retune_log_add(&job->log, &retune);
    state_record_retune(job, &retune);
    return 0;
}

/* The job starts anew, with the settings then in force and the retunes still to come. */
static int change_world_size(const struct saved_state *state, struct job *job, struct error *err)
{
    uint64_t epoch_steps = job->stream->spec->config->epoch_steps;
    if (job->order.shuffled)
        job->order.origin =
            order_carry_over(&state->order, &job->order, state->step, state->reads, epoch_steps);
    const struct echo_state *then = retune_log_state(&state->log, state->step);
    struct echo_settings given = echo_state_as_given(then);
    retune_log_init(&job->log, &given);
    TRY(state_begin_journal(job, &given, err));
    if (then->auto_factor || then->auto_point)
        TRY(add_retune(job,
                       (struct retune){ .patch = { ECHO_FACTOR | ECHO_POINT, then->settings },
                                        .automatic = true,
                                        .reason = "from a saved state" },
                       0, err));
    for (size_t i = retune_log_count_through(&state->log, state->step); i < state->log.count; i++) {
        struct retune retune = state->log.retunes[i];
        TRY(add_retune(job, retune,
                       order_scale_step(&state->order, &job->order, retune.step, epoch_steps),
                       err));
    }
    return 0;
}

int state_restore(struct saved_state *state, struct job *job, struct error *err)
{
    if (state->order.world_size != job->order.world_size)
        return change_world_size(state, job, err);
    job->order.origin = state->order.origin;
    job->log = state->log;
    state->log = (struct retune_log){ 0 };
    struct echo_settings given = echo_state_as_given(&job->log.initial);
    TRY(state_begin_journal(job, &given, err));
    if (json_object_set_new(job->journal, "retunes",
                            json_deep_copy(json_object_get(state->journal, "retunes"))) < 0)
        return fail_memory(err);
    return 0;
}

uint64_t state_step(const struct saved_state *state, const struct job *job)
{
    if (!state->lineage || state->order.world_size == job->order.world_size)
        return state->step;
    /* An evaluation starts its loop over. */
    return job->order.shuffled
               ? job->order.origin.step
               : state->step / order_steps(&state->order) * order_steps(&job->order);
}
