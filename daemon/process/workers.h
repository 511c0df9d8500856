/* The worker threads. Each stream queues tasks in a lane of its own. Users with busy lanes get
 * equal shares of the workers' time, and so do one user's lanes. Finished tasks arrive in a
 * mailbox. */
#pragma once
#include "base/mailbox.h"

struct task {
    struct list link;
};

/* Its user is set before its first task. The rest belongs to the workers, under their lock. */
struct lane {
    uid_t user;
    struct list link, tasks;
    size_t length;
    int64_t served_ns, task_ns;
};

struct workers;

/* `contexts` has one element for each thread, which gets it with every task. */
int workers_new(unsigned count, void (*run)(void *context, struct task *task), void **contexts,
                struct mailbox *finished, struct workers **out, struct error *err);
/* Finishes the tasks that are queued. */
void workers_free(struct workers *workers);

void lane_init(struct lane *lane);
/* Takes over a list of `count` tasks. The lane must stay until they have all come back. */
void workers_submit(struct workers *workers, struct lane *lane, struct list *tasks, size_t count);
