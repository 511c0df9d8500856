#include "tests/sim/sim.h"

struct pass_sample own_listed_sample(const struct sim_trainer *self, uint64_t read)
{
    CHECK(read < MOST_READS, "the simulation has gone on for too long");
    uint64_t key = random_key(self->relistings[read], read);
    return (struct pass_sample){ key >> 62, key % SAMPLES };
}

static uint64_t oldest_owed_read(const struct plan *plan)
{
    AUTO_FREE uint64_t *owed = NULL;
    return schedule_owed_reads(plan->schedule, &owed) > 0 ? owed[0] : plan_reads(plan);
}

void own_list_reads(struct sim_trainer *self, bool is_empty)
{
    const struct trainer *trainer = self->trainer;
    if (!self->lists_reads || !self->job)
        return;
    CHECK(plan_seek(&self->plan, self->next_step, UINT64_MAX) == 0, "out of memory");
    uint64_t end = plan_reads(&self->plan) + (STEPS_AHEAD + 1) * self->plan.order.batch_size;
    struct list_message message = { .first_read = self->listed_until,
                                    .oldest_read = oldest_owed_read(&self->plan),
                                    .end_step = MAX_STEP };
    if (is_empty) {
        message.first_read = message.oldest_read;
    } else if (trainer->plan.step >= trainer->next_take && sim_chance(200)) {
        /* As when a sampler's next epoch turns out differently. */
        message.first_read = MIN(plan_reads(&trainer->plan), self->listed_until);
        for (uint64_t read = message.first_read; read < self->listed_until; read++)
            self->relistings[read]++;
    }
    do {
        for (message.count = 0;
             message.count < WIRE_MAX_LISTED && message.first_read + message.count < end;
             message.count++) {
            struct pass_sample at = own_listed_sample(self, message.first_read + message.count);
            message.reads[message.count] = (struct echod_listed_read){ at.pass, at.sample };
        }
        CHECK(trainer_list(self->trainer, &message), "its list was refused");
        self->listed_until = message.first_read += message.count;
    } while (message.first_read < end);
}

void own_report_work(struct sim_trainer *self)
{
    struct echod_work work = { .busy_ns = MILLISECOND,
                               .used_bytes = (uint64_t)pick(sim.random, 0, 9)
                                             << pick(sim.random, 0, 24),
                               .workers = 2,
                               .lacks_room = sim_chance(100) };
    CHECK(trainer_report(self->trainer, &work) == self->trainer->own_workers.present,
          "only a trainer with workers may report their work");
}

void own_check_plan(const struct batch *sent, const struct stream_spec *spec,
                    const struct use *uses, int count)
{
    const struct echod_use *got = (const void *)(sent->slot.memory + spec->layout.plan_offset);
    for (int i = 0; i < count; i++)
        CHECK(got[i].read == uses[i].read && got[i].use == uses[i].number &&
                  got[i].count == uses[i].count && got[i].point == uses[i].point,
              "use %d of step %" PRIu64 " is not what the plan says", i, sent->step);
    CHECK(count == (int)spec->config->batch_size || !got[count].count, "a short step has no end");
    sim_reach.planned_rows += (unsigned)count;
}
