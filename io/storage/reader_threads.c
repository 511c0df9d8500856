/* Blocking threads keep several reads in flight: on servers, and where io_uring is refused. */
#include <fcntl.h>
#include <string.h>

#include "io/storage/reader_backend.h"
#include "io/storage/storage.h"

#define MAX_JOINED_BYTES (2 * MIB)
#define STACK_BYTES MIB
enum { LOCAL_THREADS = 16 };

struct pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list queue;
    bool stopping;
    unsigned started, idle, most;
    pthread_t threads[REMOTE_DEPTH];
};

static void serve_locally(struct reader *reader, struct read_request *request)
{
    for (bool more = request_begin(reader, request); more;) {
        const char *path = request_path(reader, request);
        if (path) {
            int fd = open(path, O_RDONLY | O_CLOEXEC);
            more = request_opened(reader, request, fd < 0 ? -errno : fd);
            continue;
        }
        uint64_t offset;
        size_t length = request_run(request, &offset);
        ssize_t got =
            pread(request->fd, request->buffer + request->done_bytes, length, (off_t)offset);
        more = request_progressed(reader, request, got < 0 ? -errno : got);
    }
}

/* Requests that follow each other in one file, as an evaluation's do, become one. The gaps that are
 * read with them are small, since other ranks' samples may lie there. Returns what covers them. */
static struct extent take_neighbours(struct pool *pool, struct extent all, struct list *taken)
{
    while (!list_empty(&pool->queue)) {
        struct read_request *next = CONTAINER_OF(pool->queue.next, struct read_request, link);
        const struct extent *extent = &next->extent;
        uint64_t end = all.offset + all.length;
        if (all.pieces || extent->pieces || extent->file != all.file ||
            extent->offset < all.offset || extent->offset > end + extent->length / 8 ||
            extent->offset + extent->length - all.offset > MAX_JOINED_BYTES)
            break;
        all.length = (uint32_t)(MAX(end, extent->offset + extent->length) - all.offset);
        list_remove(&next->link);
        list_append(taken, &next->link);
    }
    return all;
}

static void serve_remotely(struct reader *reader, const struct extent *all, struct list *taken)
{
    struct input_context context = { .set = reader->set, .impatient = TRIED_AGAIN };
    struct read_request *first = LIST_FIRST(taken, struct read_request, link);
    bool alone = first->link.next == taken;
    AUTO_FREE uint8_t *joined = alone ? NULL : malloc(all->length + 1);
    struct error err;
    int result = alone || joined ? storage_read_extent(&context, all, !reader->kept,
                                                       alone ? first->buffer : joined, &err)
                                 : fail_memory(&err);
    if (result < 0)
        account_note(reader->set->account, "failure", reader->set->paths.items[all->file],
                     err.message);
    LIST_EACH (struct read_request, request, taken, link) {
        request->file = all->file;
        request->result = result;
        if (joined && result == 0)
            memcpy(request->buffer, joined + (request->extent.offset - all->offset),
                   request->extent.length);
    }
}

static void *serve_requests(void *argument);

/* Under the lock. Each thread calls the next, so data that is at hand doesn't call them all. */
static int call_thread(struct reader *reader)
{
    struct pool *pool = reader->backend;
    if (pool->idle || pool->started == pool->most)
        return pthread_cond_signal(&pool->wake);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int code = pthread_create(&pool->threads[pool->started], &attributes, serve_requests, reader);
    pthread_attr_destroy(&attributes);
    pool->started += !code;
    pool->idle += !code;
    return code;
}

static void *serve_requests(void *argument)
{
    struct reader *reader = argument;
    struct pool *pool = reader->backend;
    pthread_setname_np(pthread_self(), "echod-read");
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct read_request *request = LIST_FIRST(&pool->queue, struct read_request, link);
        if (!request) {
            pthread_cond_wait(&pool->wake, &pool->lock);
            continue;
        }
        struct list taken;
        list_init(&taken);
        list_remove(&request->link);
        list_append(&taken, &request->link);
        struct extent all = request->extent;
        if (reader->set->has_urls && reader->kept)
            all = take_neighbours(pool, all, &taken);
        pool->idle--;
        if (!list_empty(&pool->queue))
            call_thread(reader);
        pthread_mutex_unlock(&pool->lock);
        if (reader->set->has_urls)
            serve_remotely(reader, &all, &taken);
        else
            serve_locally(reader, request);
        mailbox_post(reader->finished, &taken);
        pthread_mutex_lock(&pool->lock);
        pool->idle++;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

static void submit(struct reader *reader, struct list *requests)
{
    struct pool *pool = reader->backend;
    pthread_mutex_lock(&pool->lock);
    list_splice(&pool->queue, requests);
    call_thread(reader);
    pthread_mutex_unlock(&pool->lock);
}

static void stop(struct reader *reader)
{
    struct pool *pool = reader->backend;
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

int reader_start_threads(struct reader *reader, struct error *err)
{
    struct pool *pool = calloc(1, sizeof *pool);
    if (!pool)
        return fail_memory(err);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->queue);
    pool->most = reader->set->has_urls ? REMOTE_DEPTH : LOCAL_THREADS;
    reader->backend = pool;
    reader->submit = submit;
    reader->stop = stop;
    pthread_mutex_lock(&pool->lock);
    int code = call_thread(reader);
    pthread_mutex_unlock(&pool->lock);
    return code ? fail(err, code, "cannot start a thread: %m") : 0;
}
