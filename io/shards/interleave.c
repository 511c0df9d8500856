#include "io/shards/interleave.h"

#include "base/random.h"

/* Ranks own every W-th shard. With too few shards, and in evaluation, they own every W-th record.
 */
static bool owns_shards(const struct interleave *interleave)
{
    return interleave->spec.shuffled &&
           interleave->shared->source->set.paths.count >= interleave->spec.world_size;
}

int interleave_init(struct interleave *interleave, struct error *err)
{
    size_t all = interleave->shared->source->set.paths.count;
    const struct sequence_spec *spec = &interleave->spec;
    bool owns = owns_shards(interleave);
    interleave->shard_count =
        (uint32_t)(owns ? divide_up(all - spec->rank, spec->world_size) : all);
    interleave->stride = owns ? 1 : spec->world_size;
    interleave->phase = owns ? 0 : spec->rank;
    interleave->shards = calloc(interleave->shard_count, sizeof *interleave->shards);
    return interleave->shards ? 0 : fail_memory(err);
}

static void close_readers(struct interleave *interleave)
{
    for (unsigned i = 0; i < LANES; i++) {
        shard_reader_close(&interleave->lanes[i].reader);
        shard_reader_close(&interleave->ahead[i].reader);
    }
}

void interleave_destroy(struct interleave *interleave)
{
    close_readers(interleave);
    free(interleave->shards);
}

static uint32_t own_shard(const struct interleave *interleave, uint32_t index)
{
    return owns_shards(interleave) ? index * interleave->spec.world_size + interleave->spec.rank
                                   : index;
}

static void order_shards(struct interleave *interleave)
{
    uint64_t key =
        random_key(random_key(interleave->spec.seed, RANDOM_SHARDS), interleave->planned_pass);
    struct random random = { random_key(key, own_shard(interleave, 0)) };
    for (uint32_t i = 0; i < interleave->shard_count; i++) {
        uint64_t other = interleave->spec.shuffled ? random_below(&random, i + 1) : i;
        interleave->shards[i] = interleave->shards[other];
        interleave->shards[other] = own_shard(interleave, i);
    }
}

/* Takes the first visit ahead, and plans another. */
static struct visit shift(struct interleave *interleave)
{
    struct visit first = interleave->ahead[0];
    if (!interleave->planned)
        order_shards(interleave);
    memmove(interleave->ahead, interleave->ahead + 1, (LANES - 1) * sizeof first);
    interleave->ahead[LANES - 1] =
        (struct visit){ .pass = interleave->planned_pass,
                        .file = interleave->shards[interleave->planned] };
    interleave->planned = (interleave->planned + 1) % interleave->shard_count;
    interleave->planned_pass += !interleave->planned;
    return first;
}

static void fill_lanes(struct interleave *interleave)
{
    interleave->ordinal = interleave->turn = interleave->lane_count = 0;
    while (interleave->lane_count < (interleave->spec.shuffled ? LANES : 1U) &&
           interleave->ahead[0].pass == interleave->pass)
        interleave->lanes[interleave->lane_count++] = shift(interleave);
}

void interleave_start_pass(struct interleave *interleave, uint64_t pass)
{
    close_readers(interleave);
    interleave->pass = interleave->planned_pass = pass;
    interleave->planned = 0;
    for (unsigned i = 0; i < LANES; i++)
        shift(interleave);
    fill_lanes(interleave);
}

/* A saved state's count comes first, as that is what the job's past was made of. */
static int64_t count_of(const struct interleave *interleave, uint32_t file)
{
    if (interleave->hints && interleave->hints[file] >= 0)
        return interleave->hints[file];
    return atomic_load_explicit(&interleave->shared->source->shard_counts->records[file],
                                memory_order_relaxed);
}

uint64_t interleave_pass_length(const struct interleave *interleave)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < interleave->shard_count; i++) {
        int64_t count = count_of(interleave, own_shard(interleave, i));
        if (count < 0)
            return 0;
        total += (uint64_t)count;
    }
    return (total + interleave->stride - 1 - interleave->phase) / interleave->stride;
}

static int open_reader(struct interleave *interleave, struct visit *visit, struct error *err)
{
    int64_t count = count_of(interleave, visit->file);
    if (visit->reader || (count >= 0 && (interleave->dry || visit->next >= (uint64_t)count)))
        return 0;
    return shard_reader_open(interleave->shared, visit->file, visit->next, count, &visit->reader,
                             err);
}

int interleave_prefetch(struct interleave *interleave, struct error *err)
{
    unsigned ending = 0;
    for (unsigned i = 0; i < interleave->lane_count; i++) {
        TRY(open_reader(interleave, &interleave->lanes[i], err));
        ending += shard_reader_is_done(interleave->lanes[i].reader);
    }
    for (unsigned i = 0; i < LANES; i++) {
        /* An evaluation has one lane, but still reads several shards at once. */
        bool soon = !interleave->spec.shuffled && interleave->ahead[i].pass == interleave->pass;
        if (i < ending || soon)
            TRY(open_reader(interleave, &interleave->ahead[i], err));
    }
    return 0;
}

/* Passes over the records before `number`. */
static int take_numbered(struct shard_reader *reader, uint64_t number, struct record **record,
                         struct error *err)
{
    int found;
    while ((found = shard_reader_take(reader, record, err)) > 0 && (*record)->number < number)
        record_release(record);
    return found;
}

static int advance(struct interleave *interleave, struct visit *visit, struct named_record *out,
                   struct error *err)
{
    *out = (struct named_record){ .pass = visit->pass, .number = visit->next, .file = visit->file };
    if (!visit->reader && (!interleave->dry || count_of(interleave, visit->file) < 0))
        TRY(interleave_prefetch(interleave, err));
    int found = visit->reader ? take_numbered(visit->reader, visit->next, &out->record, err)
                              : visit->next < (uint64_t)count_of(interleave, visit->file);
    visit->next += found > 0;
    return found;
}

static int end_lane(struct interleave *interleave, struct visit *lane, struct error *err)
{
    shard_reader_close(&lane->reader);
    if (interleave->ahead[0].pass == interleave->pass) {
        *lane = shift(interleave);
        return 0;
    }
    struct visit *last = &interleave->lanes[--interleave->lane_count];
    memmove(lane, lane + 1, (size_t)(last - lane) * sizeof *lane);
    last->reader = NULL;
    if (interleave->lane_count)
        return 0;
    if (interleave->ordinal <= interleave->phase)
        return fail(err, ENODATA, "%s: the shards have no sample for rank %u of %u; add data",
                    interleave->shared->source->set.paths.items[own_shard(interleave, 0)],
                    interleave->spec.rank, interleave->spec.world_size);
    interleave->pass++;
    fill_lanes(interleave);
    return 0;
}

static uint64_t id_of(const struct interleave *interleave, const struct named_record *named)
{
    const struct source *source = interleave->shared->source;
    if (source->samples)
        return source->files[named->file].first_sample + named->number;
    return interleave->spec.shuffled ? (uint64_t)named->file << 32 | named->number
                                     : interleave->ordinal;
}

int interleave_next(struct interleave *interleave, struct named_record *out, struct error *err)
{
    for (;; record_release(&out->record)) {
        interleave->turn = interleave->turn < interleave->lane_count ? interleave->turn : 0;
        struct visit *lane = &interleave->lanes[interleave->turn];
        int found = advance(interleave, lane, out, err);
        TRY(found);
        if (!found) {
            TRY(end_lane(interleave, lane, err));
            continue;
        }
        interleave->turn++;
        out->id = id_of(interleave, out);
        if (interleave->ordinal++ % interleave->stride == interleave->phase)
            return 0;
    }
}

static int compare_named(const void *left, const void *right)
{
    const struct named_record *a = *(struct named_record *const *)left,
                              *b = *(struct named_record *const *)right;
    if (a->pass != b->pass)
        return a->pass < b->pass ? -1 : 1;
    if (a->file != b->file)
        return a->file < b->file ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

static bool same_visit(const struct named_record *a, const struct named_record *b)
{
    return a->pass == b->pass && a->file == b->file;
}

/* A shard that a lane is still in keeps its reader, so that it is read only once. */
static int fetch_visit(struct interleave *interleave, struct shard_reader **reader,
                       struct named_record **wanted, size_t count, struct error *err)
{
    for (size_t i = 0; i < count && same_visit(wanted[0], wanted[i]); i++) {
        int found = take_numbered(*reader, wanted[i]->number, &wanted[i]->record, err);
        TRY(found ? found : fail(err, ESTALE, "a shard has become shorter"));
    }
    for (struct visit *lane = interleave->lanes; lane < interleave->lanes + interleave->lane_count;
         lane++) {
        if (!lane->reader && lane->pass == wanted[0]->pass && lane->file == wanted[0]->file) {
            lane->reader = *reader;
            *reader = NULL;
        }
    }
    return 0;
}

int interleave_fetch(struct interleave *interleave, struct named_record **wanted, size_t count,
                     struct error *err)
{
    int result = 0;
    interleave->dry = false;
    qsort(wanted, count, sizeof(struct named_record *), compare_named);
    for (size_t at = 0; result == 0 && at < count;) {
        struct shard_reader *readers[2 * LANES] = { 0 };
        size_t starts[2 * LANES], opened = 0;
        for (; result == 0 && at < count && opened < COUNT_OF(readers); opened++) {
            const struct named_record *first = wanted[starts[opened] = at];
            result = shard_reader_open(interleave->shared, first->file, first->number,
                                       count_of(interleave, first->file), &readers[opened], err);
            while (at < count && same_visit(first, wanted[at]))
                at++;
        }
        for (size_t i = 0; i < opened; i++) {
            if (result == 0)
                result = fetch_visit(interleave, &readers[i], wanted + starts[i], count - starts[i],
                                     err);
            shard_reader_close(&readers[i]);
        }
    }
    return result;
}
