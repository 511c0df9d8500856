/* What the daemon knows of the workers that a trainer runs itself: the memory that they may keep
 * results in, and the work that they report. The trainer owns it. The file is never mapped here,
 * and reports only steer the trainer's own job and its share of the budget. */
#pragma once
#include "client/include/protocol.h"
#include "daemon/flow/batch.h"
#include "daemon/flow/flow.h"

/* Running totals over a job's trainers. */
struct own_work {
    uint64_t read_ns, use_ns, collate_ns;
    uint64_t reads, uses, collated, echoes, lasting_misses;
};

struct own_workers {
    bool present;
    int fd; /* of the results */
    uint32_t count;
    bool keeps;  /* they have needed memory, or are expected to */
    bool redoes; /* echoes differ from their read's first use */
    size_t reported_bytes, seen_bytes;
    size_t limit_bytes; /* only budget.c writes it */
};

int own_workers_open(struct own_workers *workers, struct error *err);
/* The trainer's copies of the file keep what it still holds. */
void own_workers_close(struct own_workers *workers);
/* What their results take. After a restart, some lie in the file of the daemon before. */
size_t own_workers_bytes(const struct own_workers *workers, size_t memory_bytes);
/* Counts the work, and returns the step's totals. */
struct totals own_workers_report(struct own_workers *workers, struct flow *flow,
                                 const struct echod_work *work, struct own_work *job);
/* Writes which use of which read each row of a finished batch is. */
void own_workers_write_plan(const struct batch *batch, const struct stream_spec *spec);
