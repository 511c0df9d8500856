/* What a job's own workers add to the model of its supply, from their trainers' reports. */
#pragma once
#include "daemon/flow/trainer.h"
#include "echo/tune/supply.h"

/* The job's meter owns it. */
struct own_work_meter {
    struct average read, use, collate; /* seconds for one sample */
    struct average misses, step_samples;
};

void own_work_update(struct own_work_meter *meter, const struct ranks *ranks, int64_t now);
/* Leaves the supply of a job with no such workers as it is. */
void own_work_add(const struct own_work_meter *meter, const struct ranks *ranks,
                  struct supply *supply);
