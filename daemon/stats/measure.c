#include "daemon/stats/measure.h"

#include <math.h>

#include "daemon/flow/stream.h"
#include "daemon/session/job.h"

#define UPDATE_INTERVAL_NS (100 * MILLISECOND)
/* Guesses, for stages that haven't run yet. */
#define COPY_BYTES_A_SECOND 1e10
#define UNION_RATIO 1.25
/* Buffers hide how slow a sequential source is until they run dry, so that is remembered. */
#define SLOW_READ_FADES_NS (30 * SECOND)

void stream_meter_add_work(struct stream *stream, const struct work *work)
{
    struct work *total = &stream->meter.work;
    for (unsigned kind = 0; kind < WORK_KINDS; kind++) {
        total->ns[kind] += work->ns[kind];
        total->count[kind] += work->count[kind];
        stream->daemon->work_ns += work->ns[kind];
    }
    total->single_decode_ns += work->single_decode_ns;
    total->union_ratios += work->union_ratios;
    total->union_decodes += work->union_decodes;
}

void stream_meter_add_echo(struct stream_meter *meter, bool reread, bool redecoded)
{
    meter->echoes++;
    meter->rereads += reread;
    meter->redecodes += redecoded;
}

void stream_meter_forget_misses(struct stream_meter *meter)
{
    average_forget(&meter->reread);
    average_forget(&meter->redecode);
}

static void update_mean(struct average *average, int64_t now, double sum, uint64_t count)
{
    average_update(average, now, sum, (double)count, STEADY_SAMPLES);
}

void measure_update(struct stream *stream, int64_t now)
{
    struct stream_meter *meter = &stream->meter;
    const struct fetcher *fetcher = &stream->fetcher;
    const struct work *work = &meter->work;
    if (now - meter->updated_at < UPDATE_INTERVAL_NS)
        return;
    meter->slowest_read *= exp((double)(meter->updated_at - now) / SLOW_READ_FADES_NS);
    meter->updated_at = now;
    update_mean(&meter->read, now, (double)fetcher_busy_ns(fetcher, now) / SECOND, fetcher->reads);
    if (stream->spec->source->sequential && fetcher->reads >= STEADY_SAMPLES)
        meter->slowest_read = MAX(meter->slowest_read, average_or(&meter->read, 0));
    for (unsigned kind = 0; kind < WORK_KINDS; kind++)
        update_mean(&meter->stages[kind], now, (double)work->ns[kind] / SECOND, work->count[kind]);
    update_mean(&meter->single_decode, now, work->single_decode_ns / SECOND,
                work->count[WORK_DECODE]);
    average_update(&meter->union_ratio, now, work->union_ratios, work->union_decodes,
                   STEADY_SAMPLES);
    update_mean(&meter->reread, now, (double)meter->rereads, meter->echoes);
    update_mean(&meter->redecode, now, (double)meter->redecodes, meter->echoes);
    average_update_rate(&meter->read_rate, now, (double)fetcher->reads);
    average_update_rate(&meter->byte_rate, now, (double)fetcher->inputs.bytes);
    average_update_rate(&stream->daemon->work_rate, now, (double)stream->daemon->work_ns / SECOND);
    LIST_EACH (struct job, job, &stream->jobs, link) {
        average_update_rate(&job->fresh_rate, now, (double)job->totals.fresh);
        average_update_rate(&job->delivered_rate, now, (double)job->totals.delivered);
    }
}

double measure_read_seconds(const struct stream *stream)
{
    const struct input_meter *inputs = &stream->fetcher.inputs;
    double seconds = MAX(average_or(&stream->meter.read, 0), stream->meter.slowest_read);
    double mean_bytes = inputs->records ? (double)inputs->bytes / (double)inputs->records
                                        : (double)spec_mean_bytes(stream->spec);
    return stream->fetcher.limit ? MAX(seconds, mean_bytes / (double)stream->fetcher.limit)
                                 : seconds;
}

static unsigned active_jobs(const struct stream *stream, int64_t now)
{
    unsigned count = 0;
    LIST_EACH (const struct job, job, &stream->jobs, link) {
        bool active = false;
        LIST_EACH (const struct feed, feed, &job->feeds, job_link)
            active |= feed_is_active(feed, now);
        count += active;
    }
    return count;
}

/* One rank's wait shows as work on the others, so the quickest tells the true step time, and the
 * one that waits most tells the stall. */
static struct pace job_pace(const struct job *job, int64_t now)
{
    struct pace pace = { 0 };
    LIST_EACH (const struct feed, feed, &job->feeds, job_link) {
        struct pace own = feed_pace(feed, now);
        if (own.known && (!pace.known || own.step < pace.step))
            pace.step = own.step;
        pace.known |= own.known;
        pace.stall = MAX(pace.stall, own.stall);
    }
    return pace;
}

/* All the load on a resource over this job's own: 1 alone or where jobs share all their work, and
 * at most the number of jobs, as each gets its fair part. */
static double crowding(double total, double own, unsigned jobs)
{
    return jobs > 1 && own > 0 ? CLAMP(total / own, 1, jobs) : 1;
}

static void account_for_other_jobs(struct supply *supply, const struct job *job, int64_t now)
{
    const struct stream *stream = job->stream;
    const struct daemon *daemon = stream->daemon;
    unsigned all_jobs = 0;
    LIST_EACH (const struct stream, other, &daemon->streams, link)
        all_jobs += active_jobs(other, now);

    double fresh = average_or(&job->fresh_rate, 0), delivered = average_or(&job->delivered_rate, 0);
    struct echo_choice actual = { fresh > 0 ? MAX(delivered / fresh, 1) : 1,
                                  job_echo(job)->settings.point };
    struct step_cost cost = supply_cost(supply, actual);
    double own_work =
        (cost.decode + cost.augment) * supply->workers * delivered / supply->samples_per_step;
    supply->workers /= crowding(average_or(&daemon->work_rate, 0), own_work, all_jobs);
    supply->read *=
        crowding(average_or(&stream->meter.read_rate, 0), fresh, active_jobs(stream, now));
}

struct supply measure_supply(const struct job *job, int64_t now)
{
    const struct stream *stream = job->stream;
    const struct stream_meter *meter = &stream->meter;
    const struct stream_spec *spec = stream->spec;
    struct supply supply = {
        .pace = job_pace(job, now),
        .samples_per_step = (double)(list_length(&job->feeds) * spec->config->batch_size),
        .workers = stream->daemon->threads,
        .read = measure_read_seconds(stream),
        .decode = average_or(&meter->single_decode, 0),
        .augment = average_or(&meter->stages[WORK_AUGMENT], 0),
        .copy =
            average_or(&meter->stages[WORK_COPY], (double)spec->output_bytes / COPY_BYTES_A_SECOND),
        .union_ratio = average_or(&meter->union_ratio, UNION_RATIO),
        .has_crop_point = spec->has_crop_point,
        .reread = average_or(&meter->reread, 0),
        .redecode = average_or(&meter->redecode, 0),
    };
    supply.finish = average_or(&meter->stages[WORK_FINISH],
                               spec->resizes_after_crop ? supply.augment : supply.copy);
    account_for_other_jobs(&supply, job, now);
    return supply;
}
