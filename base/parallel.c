#include "base/parallel.h"

#include <pthread.h>

struct work {
    int (*job)(void *argument, size_t item, struct error *err);
    void *argument;
    pthread_mutex_t lock;
    size_t next, failed;
    struct error *err;
};

static void *take_items(void *argument)
{
    struct work *work = argument;
    struct error err;
    pthread_mutex_lock(&work->lock);
    while (work->next < work->failed) {
        size_t item = work->next++;
        pthread_mutex_unlock(&work->lock);
        int result = work->job(work->argument, item, &err);
        pthread_mutex_lock(&work->lock);
        if (result < 0 && item < work->failed) {
            work->failed = item;
            *work->err = err;
        }
    }
    pthread_mutex_unlock(&work->lock);
    return NULL;
}

int parallel_each(size_t count, unsigned threads,
                  int (*job)(void *argument, size_t item, struct error *err), void *argument,
                  struct error *err)
{
    struct work work = { job, argument, PTHREAD_MUTEX_INITIALIZER, 0, count, err };
    /* This thread works too, so a helper that can't start only costs time. */
    pthread_t helpers[MAX_PARALLEL];
    size_t started = 0, wanted = MIN(count, MIN(threads, COUNT_OF(helpers)));
    while (started + 1 < wanted && pthread_create(&helpers[started], NULL, take_items, &work) == 0)
        started++;
    take_items(&work);
    while (started)
        pthread_join(helpers[--started], NULL);
    return work.failed < count ? error_result(err) : 0;
}
