#include "daemon/stats/own_work.h"

/* Users' samples can take seconds each, so a mean can't wait for as many as images need. */
#define STEADY_OWN_SAMPLES 100

static void update_seconds(struct average *average, int64_t now, uint64_t ns, uint64_t count)
{
    average_update(average, now, (double)ns / SECOND, (double)count, STEADY_OWN_SAMPLES);
}

void own_work_update(struct own_work_meter *meter, const struct ranks *ranks, int64_t now)
{
    const struct own_work *work = &ranks->own_work;
    update_seconds(&meter->read, now, work->read_ns, work->reads);
    update_seconds(&meter->use, now, work->use_ns, work->uses);
    update_seconds(&meter->collate, now, work->collate_ns, work->collated);
    average_update(&meter->misses, now, (double)work->lasting_misses, (double)work->echoes,
                   STEADY_OWN_SAMPLES);
    average_update(&meter->step_samples, now, (double)ranks->totals.delivered,
                   (double)ranks->totals.steps, PACE_WINDOW_STEPS);
}

void own_work_add(const struct own_work_meter *meter, const struct ranks *ranks,
                  struct supply *supply)
{
    const struct flow *flow = NULL;
    double workers = 0, trainers = 0;
    LIST_EACH (const struct trainer, trainer, &ranks->trainers, ranks_link) {
        if (!trainer->own_workers.present)
            continue;
        flow = trainer->flow;
        workers += MAX(trainer->own_workers.count, 1);
        trainers++;
        supply->echoes_are_copies = !trainer->own_workers.redoes;
    }
    if (!flow)
        return;
    /* A row is a whole batch where a batch sampler's samples stay together. */
    double samples = trainers * average_or(&meter->step_samples, flow->spec->config->batch_size);
    if (flow->intake->ops->in_trainers) {
        *supply = (struct supply){ .pace = supply->pace,
                                   .samples_per_step = MAX(samples, 1),
                                   .workers = workers,
                                   .union_ratio = 1,
                                   .echoes_are_copies = supply->echoes_are_copies,
                                   .lacks_read_point = true };
    }
    /* The two kinds of worker share the cores, so their times add up. */
    double scale = samples / supply->samples_per_step * supply->workers / workers;
    double read = average_or(&meter->read, 0) * scale, use = average_or(&meter->use, 0) * scale,
           collate = average_or(&meter->collate, 0) * scale;
    double decode = supply->decode + read + collate;
    if (decode > 0)
        supply->union_ratio = 1 + (supply->union_ratio - 1) * supply->decode / decode;
    supply->decode = decode;
    supply->augment += use;
    supply->finish += use + collate;
    supply->copy += collate;
    supply->redecode = MAX(supply->redecode, average_or(&meter->misses, 0));
}
