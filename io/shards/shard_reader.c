#include "io/shards/shard_reader.h"

#include <inttypes.h>

struct shard_reader {
    struct shard_readers *shared;
    uint32_t shard;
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

static void offer(struct shard_reader *reader, struct record *record)
{
    pthread_mutex_lock(&reader->shared->lock);
    if (list_empty(&reader->queue))
        pthread_cond_signal(&reader->shared->news);
    list_append(&reader->queue, &record->link);
    reader->queued_bytes += sizeof *record + record->length;
    if (reader->queued_bytes >= SHARD_QUEUE_BYTES)
        while (reader->queued_bytes > SHARD_QUEUE_BYTES / 2 && !reader->stop)
            pthread_cond_wait(&reader->has_room, &reader->shared->lock);
    pthread_mutex_unlock(&reader->shared->lock);
}

/* The new count stands for later jobs, also where this one has to fail. */
static int note_end(struct shard_reader *reader, const struct splitter *splitter)
{
    const struct source *source = reader->shared->source;
    int64_t count = (int64_t)splitter->records;
    if (atomic_exchange(&source->shard_counts->records[reader->shard], count) < 0) {
        source->shard_counts->counted_files++;
        notices_add_all((struct notices *)&source->notices, &splitter->notices,
                        source_shard_path(source, reader->shard));
        if (!reader->shard)
            notices_log(&splitter->notices);
    }
    if (reader->expected < 0 || reader->expected == count)
        return 0;
    return fail(&reader->err, ESTALE,
                "%s: the shard has changed: it has %" PRId64 " samples, and had %" PRId64,
                source_shard_path(source, reader->shard), count, reader->expected);
}

static int read_shard(struct shard_reader *reader, struct splitter *splitter)
{
    struct input_meter *meter = reader->shared->meter;
    TRY(splitter_open(
        splitter, reader->shared->source,
        &(struct input_context){ &reader->shared->source->set, meter, &reader->stop, false },
        reader->shard, &reader->err));
    while (!reader->stop) {
        struct record *record = NULL;
        int found = splitter_next(splitter, splitter->records < reader->first ? NULL : &record,
                                  &reader->err);
        if (found <= 0)
            return found ? found : note_end(reader, splitter);
        meter->records++;
        if (record)
            offer(reader, record);
    }
    return 0;
}

static void *run(void *argument)
{
    struct shard_reader *reader = argument;
    struct splitter splitter;
    pthread_setname_np(pthread_self(), "echod-shard");
    int result = read_shard(reader, &splitter);
    splitter_close(&splitter);
    pthread_mutex_lock(&reader->shared->lock);
    reader->result = result;
    reader->done = true;
    pthread_cond_signal(&reader->shared->news);
    pthread_mutex_unlock(&reader->shared->lock);
    return NULL;
}

int shard_reader_open(struct shard_readers *shared, uint32_t shard, uint64_t first,
                      int64_t expected, struct shard_reader **out, struct error *err)
{
    struct shard_reader *reader = malloc(sizeof *reader);
    if (!reader)
        return fail_memory(err);
    *reader = (struct shard_reader){ .shared = shared,
                                     .shard = shard,
                                     .first = first,
                                     .expected = expected,
                                     .has_room = PTHREAD_COND_INITIALIZER };
    list_init(&reader->queue);
    int code = pthread_create(&reader->thread, NULL, run, reader);
    if (code) {
        free(reader);
        return fail(err, code, "cannot start a thread: %m");
    }
    *out = reader;
    return 0;
}

int shard_reader_take(struct shard_reader *reader, struct record **record, struct error *err)
{
    struct shard_readers *shared = reader->shared;
    pthread_mutex_lock(&shared->lock);
    while (!(*record = LIST_FIRST(&reader->queue, struct record, link)) && !reader->done &&
           !shared->stopping)
        pthread_cond_wait(&shared->news, &shared->lock);
    if (*record) {
        list_remove(&(*record)->link);
        reader->queued_bytes -= sizeof **record + (*record)->length;
        if (reader->queued_bytes <= SHARD_QUEUE_BYTES / 2)
            pthread_cond_signal(&reader->has_room);
    }
    pthread_mutex_unlock(&shared->lock);
    if (*record)
        return 1;
    if (shared->stopping)
        return fail(err, ECANCELED, "%m");
    if (reader->result < 0)
        *err = reader->err;
    return reader->result;
}

bool shard_reader_is_done(const struct shard_reader *reader)
{
    return reader && reader->done;
}

void shard_reader_close(struct shard_reader **closing)
{
    struct shard_reader *reader = *closing;
    if (!reader)
        return;
    pthread_mutex_lock(&reader->shared->lock);
    reader->stop = true;
    pthread_cond_signal(&reader->has_room);
    pthread_mutex_unlock(&reader->shared->lock);
    pthread_join(reader->thread, NULL);
    LIST_EACH (struct record, record, &reader->queue, link)
        free(record);
    pthread_cond_destroy(&reader->has_room);
    free(reader);
    *closing = NULL;
}
