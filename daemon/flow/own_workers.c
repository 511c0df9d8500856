#include "daemon/flow/own_workers.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "daemon/flow/intake.h"

/* Only pages that are written exist. The size lets every task have a region to itself. */
#define FILE_BYTES (INT64_C(1) << 56)
#define NOTABLE_GROWTH_BYTES (8 * MIB)

int own_workers_open(struct own_workers *workers, struct error *err)
{
    int fd = memfd_create("echod-results", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, FILE_BYTES) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        error_set(err, errno, "cannot make the memory for a trainer's workers: %m");
        close_fd(&fd);
        return error_result(err);
    }
    *workers = (struct own_workers){ .present = true, .fd = fd, .redoes = true };
    return 0;
}

void own_workers_close(struct own_workers *workers)
{
    if (workers->present)
        close_fd(&workers->fd);
}

size_t own_workers_bytes(const struct own_workers *workers, size_t memory_bytes)
{
    struct stat status;
    if (!workers->present || workers->fd < 0 || fstat(workers->fd, &status) < 0)
        return 0;
    return MIN(MAX((size_t)status.st_blocks * 512, workers->reported_bytes), memory_bytes);
}

static void note_memory(struct own_workers *workers, struct flow *flow,
                        const struct echod_work *work)
{
    bool grown = work->used_bytes > workers->seen_bytes / 8 * 9 + NOTABLE_GROWTH_BYTES;
    workers->reported_bytes = MIN(work->used_bytes, flow->host->memory_bytes);
    workers->keeps |= work->used_bytes || work->lacks_room;
    flow->counts.refused_results += work->lacks_room != 0;
    if (grown || work->lacks_room)
        flow_note_shortage(flow);
}

/* The stream's stages show the workers' time where the daemon has none of its own. */
static void show_as_stages(struct work *stages, const struct echod_work *work)
{
    const struct {
        enum work_kind kind;
        uint64_t ns, count;
    } parts[] = { { WORK_DECODE, work->read_ns, work->reads },
                  { WORK_AUGMENT, work->use_ns, work->uses },
                  { WORK_COPY, work->collate_ns, work->collated } };
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        stages->ns[parts[i].kind] =
            (int64_t)(((uint64_t)stages->ns[parts[i].kind] + parts[i].ns) & INT64_MAX);
        stages->count[parts[i].kind] += parts[i].count;
    }
}

struct totals own_workers_report(struct own_workers *workers, struct flow *flow,
                                 const struct echod_work *work, struct own_work *job)
{
    uint32_t misses = MIN(work->misses, work->echoes);
    bool in_trainers = flow->intake->ops->in_trainers;
    workers->count = work->workers;
    workers->redoes = work->redoes;
    note_memory(workers, flow, work);
    job->read_ns += work->read_ns;
    job->use_ns += work->use_ns;
    job->collate_ns += work->collate_ns;
    job->reads += work->reads;
    job->uses += work->uses;
    job->collated += work->collated;
    job->echoes += work->echoes;
    job->lasting_misses += MIN(work->lasting_misses, misses);
    if (in_trainers)
        show_as_stages(&flow->counts.work, work);
    /* Elsewhere, the daemon's store has counted these echoes already. */
    return (struct totals){ .steps = 1,
                            .fresh = MIN(work->fresh, work->delivered),
                            .delivered = work->delivered,
                            .hits = in_trainers ? work->echoes - misses : 0,
                            .misses = misses };
}

void own_workers_write_plan(const struct batch *batch, const struct stream_spec *spec)
{
    struct echod_use *uses = (struct echod_use *)(batch->slot.memory + spec->layout.plan_offset);
    for (uint32_t i = 0; i < batch->row_count; i++) {
        const struct row *row = &batch->rows[i];
        uses[i] = (struct echod_use){ .read = row->use.read,
                                      .pass = row->planned.pass,
                                      .sample = row->planned.sample,
                                      .use = row->use.number,
                                      .count = row->use.count,
                                      .point = row->use.point,
                                      .dropped = row->dropped };
    }
    if (batch->row_count < spec->config->batch_size)
        uses[batch->row_count] = (struct echod_use){ 0 };
}
