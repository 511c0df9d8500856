#include "daemon/process/workers.h"

#include <sched.h>
#include <sys/resource.h>

/* Tasks are taken and returned in runs of about this long, to spare the lock and the loop. */
#define RUN_NS (2 * MILLISECOND)
enum { MAX_RUN_TASKS = 64, NICENESS = 4 };

struct worker {
    struct workers *workers;
    void *context;
    pthread_t thread;
};

struct workers {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list lanes; /* those with tasks */
    int64_t served_ns; /* of the lane served last */
    bool stopping;
    void (*run)(void *context, struct task *task);
    struct mailbox *finished;
    unsigned count, started;
    struct worker all[];
};

void lane_init(struct lane *lane)
{
    *lane = (struct lane){ .task_ns = RUN_NS };
    list_init(&lane->link);
    list_init(&lane->tasks);
}

static struct lane *least_served(struct workers *workers)
{
    struct lane *least = NULL;
    LIST_EACH (struct lane, lane, &workers->lanes, link)
        if (!least || lane->served_ns < least->served_ns)
            least = lane;
    return least;
}

static int64_t busy_lanes_of(const struct workers *workers, uid_t user)
{
    int64_t count = 0;
    LIST_EACH (const struct lane, lane, &workers->lanes, link)
        count += lane->user == user;
    return count;
}

static int64_t take_run(struct workers *workers, struct lane *lane, struct list *run)
{
    size_t fair_part = divide_up(lane->length, workers->count);
    size_t count = MIN((size_t)CLAMP(RUN_NS / lane->task_ns, 1, MAX_RUN_TASKS), fair_part);
    for (size_t i = 0; i < count; i++) {
        struct list *link = lane->tasks.next;
        list_remove(link);
        list_append(run, link);
    }
    lane->length -= count;
    if (!lane->length)
        list_remove(&lane->link);
    return (int64_t)count;
}

static void serve(struct worker *worker, struct lane *lane)
{
    struct workers *workers = worker->workers;
    struct list run;
    list_init(&run);
    int64_t price = busy_lanes_of(workers, lane->user);
    /* Charged in advance, or every idle worker would pick this same lane. */
    int64_t count = take_run(workers, lane, &run), expected_ns = count * lane->task_ns;
    workers->served_ns = lane->served_ns;
    lane->served_ns += price * expected_ns;
    if (!list_empty(&workers->lanes))
        pthread_cond_signal(&workers->wake);
    pthread_mutex_unlock(&workers->lock);

    int64_t start = now_ns();
    LIST_EACH (struct task, task, &run, link)
        workers->run(worker->context, task);
    int64_t spent_ns = now_ns() - start;

    pthread_mutex_lock(&workers->lock);
    lane->served_ns += price * (spent_ns - expected_ns);
    lane->task_ns = MAX((7 * lane->task_ns + spent_ns / MAX(count, 1)) / 8, 1);
    pthread_mutex_unlock(&workers->lock);
    mailbox_post(workers->finished, &run);
    pthread_mutex_lock(&workers->lock);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    struct workers *workers = worker->workers;
    pthread_setname_np(pthread_self(), "echod-work");
    /* A worker that wakes up shouldn't push a trainer off its core. */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){ 0 });
    /* At an equal share of one core, a reader can fall behind while other cores wait for it. On
     * Linux, these calls concern only this thread. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    pthread_mutex_lock(&workers->lock);
    for (struct lane *lane; (lane = least_served(workers)) || !workers->stopping;) {
        if (lane)
            serve(worker, lane);
        else
            pthread_cond_wait(&workers->wake, &workers->lock);
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

int workers_new(unsigned count, void (*run)(void *context, struct task *task), void **contexts,
                struct mailbox *finished, struct workers **out, struct error *err)
{
    struct workers *workers = calloc(1, sizeof *workers + count * sizeof workers->all[0]);
    if (!workers)
        return fail_memory(err);
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->wake, NULL);
    list_init(&workers->lanes);
    workers->run = run;
    workers->finished = finished;
    workers->count = count;
    for (; workers->started < count; workers->started++) {
        struct worker *worker = &workers->all[workers->started];
        *worker = (struct worker){ .workers = workers, .context = contexts[workers->started] };
        int code = pthread_create(&worker->thread, NULL, work, worker);
        if (code) {
            workers_free(workers);
            return fail(err, code, "cannot start %u workers: %m; lower --threads", count);
        }
    }
    *out = workers;
    return 0;
}

void workers_free(struct workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->stopping = true;
    pthread_cond_broadcast(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->started; i++)
        pthread_join(workers->all[i].thread, NULL);
    pthread_cond_destroy(&workers->wake);
    pthread_mutex_destroy(&workers->lock);
    free(workers);
}

void workers_submit(struct workers *workers, struct lane *lane, struct list *tasks, size_t count)
{
    if (!count)
        return;
    pthread_mutex_lock(&workers->lock);
    if (!lane->length) {
        /* Time spent idle is no credit to draw on later. */
        lane->served_ns = MAX(lane->served_ns, workers->served_ns);
        list_append(&workers->lanes, &lane->link);
    }
    list_splice(&lane->tasks, tasks);
    lane->length += count;
    pthread_cond_signal(&workers->wake);
    pthread_mutex_unlock(&workers->lock);
}
