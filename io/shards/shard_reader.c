#include "io/shards/shard_reader.h"

#include <inttypes.h>

#include "base/log.h"

struct tap {
    struct tap_room *room;
    uint32_t file;
    uint64_t first;
    int64_t expected;
    pthread_t thread;
    atomic_bool stop, done;

    pthread_cond_t has_room;
    struct list queue;
    size_t queued_bytes;
    int result;
    struct error err;
};

static void offer(struct tap *tap, struct record *record)
{
    pthread_mutex_lock(&tap->room->lock);
    if (list_empty(&tap->queue))
        pthread_cond_signal(&tap->room->news);
    list_append(&tap->queue, &record->link);
    tap->queued_bytes += sizeof *record + record->length;
    if (tap->queued_bytes >= TAP_QUEUE_BYTES)
        while (tap->queued_bytes > TAP_QUEUE_BYTES / 2 && !tap->stop)
            pthread_cond_wait(&tap->has_room, &tap->room->lock);
    pthread_mutex_unlock(&tap->room->lock);
}

/* The new count stands for later jobs, also where this one has to fail. */
static int note_end(struct tap *tap, const struct splitter *splitter)
{
    const struct source *source = tap->room->source;
    int64_t count = (int64_t)splitter->records;
    if (atomic_exchange(&source->tally->records[tap->file], count) < 0) {
        source->tally->counted_files++;
        if (*splitter->walk.hidden && !tap->file)
            log_warning("%s: skipping hidden folders, as with %s", source->set.paths.items[0],
                        splitter->walk.hidden);
    }
    if (tap->expected < 0 || tap->expected == count)
        return 0;
    return fail(&tap->err, ESTALE,
                "%s: the shard has changed: it has %" PRId64 " samples, and had %" PRId64,
                source->set.paths.items[tap->file], count, tap->expected);
}

static int read_shard(struct tap *tap, struct splitter *splitter)
{
    struct input_meter *meter = tap->room->meter;
    TRY(splitter_open(splitter, tap->room->source,
                      &(struct input_context){ &tap->room->source->set, meter, &tap->stop, false },
                      tap->file, &tap->err));
    while (!tap->stop) {
        struct record *record = NULL;
        int found =
            splitter_next(splitter, splitter->records < tap->first ? NULL : &record, &tap->err);
        if (found <= 0)
            return found ? found : note_end(tap, splitter);
        meter->records++;
        if (record)
            offer(tap, record);
    }
    return 0;
}

static void *run(void *argument)
{
    struct tap *tap = argument;
    struct splitter splitter;
    pthread_setname_np(pthread_self(), "echod-tap");
    int result = read_shard(tap, &splitter);
    splitter_close(&splitter);
    pthread_mutex_lock(&tap->room->lock);
    tap->result = result;
    tap->done = true;
    pthread_cond_signal(&tap->room->news);
    pthread_mutex_unlock(&tap->room->lock);
    return NULL;
}

int tap_open(struct tap_room *room, uint32_t file, uint64_t first, int64_t expected,
             struct tap **out, struct error *err)
{
    struct tap *tap = malloc(sizeof *tap);
    if (!tap)
        return fail_memory(err);
    *tap = (struct tap){ .room = room,
                         .file = file,
                         .first = first,
                         .expected = expected,
                         .has_room = PTHREAD_COND_INITIALIZER };
    list_init(&tap->queue);
    int code = pthread_create(&tap->thread, NULL, run, tap);
    if (code) {
        free(tap);
        return fail(err, code, "cannot start a thread: %m");
    }
    *out = tap;
    return 0;
}

int tap_take(struct tap *tap, struct record **record, struct error *err)
{
    struct tap_room *room = tap->room;
    pthread_mutex_lock(&room->lock);
    while (!(*record = LIST_FIRST(&tap->queue, struct record, link)) && !tap->done &&
           !room->stopping)
        pthread_cond_wait(&room->news, &room->lock);
    if (*record) {
        list_remove(&(*record)->link);
        tap->queued_bytes -= sizeof **record + (*record)->length;
        if (tap->queued_bytes <= TAP_QUEUE_BYTES / 2)
            pthread_cond_signal(&tap->has_room);
    }
    pthread_mutex_unlock(&room->lock);
    if (*record)
        return 1;
    if (room->stopping)
        return fail(err, ECANCELED, "%m");
    if (tap->result < 0)
        *err = tap->err;
    return tap->result;
}

bool tap_is_done(const struct tap *tap)
{
    return tap && tap->done;
}

void tap_close(struct tap **closing)
{
    struct tap *tap = *closing;
    if (!tap)
        return;
    pthread_mutex_lock(&tap->room->lock);
    tap->stop = true;
    pthread_cond_signal(&tap->has_room);
    pthread_mutex_unlock(&tap->room->lock);
    pthread_join(tap->thread, NULL);
    LIST_EACH (struct record, record, &tap->queue, link)
        free(record);
    pthread_cond_destroy(&tap->has_room);
    free(tap);
    *closing = NULL;
}
