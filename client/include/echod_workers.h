/* For a trainer whose own workers make, or finish, its samples, as echod.torch.DataLoader's do.
 *
 * Such a trainer takes steps well ahead of training on them. The daemon says which use of which
 * read each row is, lends memory for what the workers keep, and tunes by what they report. */
#ifndef ECHOD_WORKERS_H
#define ECHOD_WORKERS_H

#include <echod.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Flags for struct echod_options. */
#define ECHOD_WORKERS 2U
#define ECHOD_LISTED 4U /* with ECHOD_WORKERS: echod_list_reads decides the order */

/* What the plan has in a row. */
struct echod_use {
    uint64_t read;         /* fresh reads are numbered as they appear */
    uint64_t pass, sample; /* as planned, even where a substitute stands in */
    uint8_t use, count;    /* this use, and the read's uses in all */
    uint8_t point;         /* after_read is 0, and after_batch 4 */
    uint8_t dropped;       /* a bad sample, which an evaluation's batch leaves out */
    uint32_t unused;
};

/* A sparse file that only this trainer gets. The daemon never maps it. */
struct echod_grant {
    uint64_t id;           /* 0 before the first batch. A restarted daemon gives another file */
    uint64_t limit_bytes;  /* the most that it should hold now */
    uint64_t budget_bytes; /* all the memory that the daemon has */
    int32_t fd;            /* the library's, until the next echod_next */
};

/* One step, and what the workers have finished since the step before. */
struct echod_work {
    uint64_t busy_ns,
        waited_ns; /* of the trainer; 0 busy for a step that says nothing of its pace */
    uint64_t read_ns, use_ns, collate_ns;
    uint64_t used_bytes;
    uint32_t reads, uses, collated; /* the samples that those three times are for */
    uint32_t fresh, delivered;      /* this step's samples */
    uint32_t echoes, misses;        /* its echoes, and those that had to be made again */
    uint32_t lasting_misses;        /* for lack of room, and not because of a resume */
    uint32_t workers;
    uint8_t lacks_room;
    uint8_t redoes; /* echoes differ from their read's first use */
    uint16_t unused;
};

struct echod_listed_read {
    uint64_t key; /* for its random choices, in the place of a pass */
    uint64_t sample;
};

struct echod_list {
    uint64_t first_read;  /* what was listed from here on is replaced, unless it has been planned */
    uint64_t oldest_read; /* those before it have had all their uses */
    uint64_t end_step; /* the daemon plans the steps before it, as far as their reads are listed */
    const struct echod_listed_read *reads;
    size_t count;
};

/* Returns the step's uses, dropped ones included, and writes their number. */
const struct echod_use *echod_plan(const struct echod_batch *batch, uint32_t *count);
const struct echod_grant *echod_grant(const struct echod_trainer *trainer);
/* Call it once for each step that is trained on. Only these count in the stats. */
void echod_report_work(struct echod_trainer *trainer, const struct echod_work *work);
/* A seek empties the list, and so does a restart of the daemon. */
void echod_list_reads(struct echod_trainer *trainer, const struct echod_list *list);
/* Changes whenever the list has been emptied. */
uint64_t echod_list_id(const struct echod_trainer *trainer);

/* Writes an image field to `out` as [rows, channels, height, width]. A level becomes its entry in
 * `table`, which is [channels, 256] of values with 1, 2, 4 or 8 bytes. */
int echod_look_up(const struct echod_tensor *images, const void *table, size_t value_bytes,
                  void *out);

#ifdef __cplusplus
}
#endif

#endif
