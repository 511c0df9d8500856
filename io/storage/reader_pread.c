/* Where io_uring is refused, blocking threads keep several reads in flight. */
#include <fcntl.h>

#include "io/storage/reader_backend.h"

enum { THREADS = 16 };

struct pread_reader {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list queue;
    bool stopping;
    unsigned started;
    pthread_t threads[THREADS];
};

static void serve(struct reader *reader, struct read_request *request)
{
    const char *path = request_begin(reader, request);
    bool more = true;
    if (path) {
        int fd = open(path, O_RDONLY | O_CLOEXEC);
        more = request_opened(reader, request, fd < 0 ? -errno : fd);
    }
    while (more) {
        uint64_t offset;
        size_t length = extent_run(&request->extent, request->done_bytes, &offset);
        ssize_t got =
            pread(request->fd, request->buffer + request->done_bytes, length, (off_t)offset);
        more = request_progressed(reader, request, got < 0 ? -errno : got);
    }
}

static void *serve_requests(void *argument)
{
    struct reader *reader = argument;
    struct pread_reader *pool = reader->backend;
    pthread_setname_np(pthread_self(), "echod-read");
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct read_request *request = LIST_FIRST(&pool->queue, struct read_request, link);
        if (!request) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        list_remove(&request->link);
        /* Each thread wakes the next, so cached data doesn't wake them all. */
        if (!list_empty(&pool->queue))
            pthread_cond_signal(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
        serve(reader, request);
        mailbox_post_one(reader->finished, &request->link);
        pthread_mutex_lock(&pool->lock);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void submit(struct reader *reader, struct list *requests)
{
    struct pread_reader *pool = reader->backend;
    pthread_mutex_lock(&pool->lock);
    list_splice(&pool->queue, requests);
    pthread_cond_signal(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void stop(struct reader *reader)
{
    struct pread_reader *pool = reader->backend;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    while (pool->started)
        pthread_join(pool->threads[--pool->started], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int reader_start_pread(struct reader *reader, struct error *err)
{
    struct pread_reader *pool = calloc(1, sizeof *pool);
    if (!pool)
        return fail_memory(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->queue);
    reader->backend = pool;
    reader->submit = submit;
    reader->stop = stop;
    int code = 0;
    while (pool->started < THREADS &&
           !(code = pthread_create(&pool->threads[pool->started], NULL, serve_requests, reader)))
        pool->started++;
    return pool->started ? 0 : fail(err, code, "cannot start a thread: %m");
}
