#include "daemon/control/daemon.h"

#include <poll.h>
#include <sys/epoll.h>

#include "base/log.h"
#include "daemon/flow/budget.h"
#include "daemon/flow/intake_shards.h"
#include "daemon/flow/stream.h"
#include "daemon/session/connection.h"

static void run_task(void *renderer, struct task *task)
{
    render_run(renderer, &CONTAINER_OF(task, struct item, task)->render);
}

static void collect_rendered(struct watch *watch, uint32_t events)
{
    (void)events;
    struct list tasks;
    list_init(&tasks);
    mailbox_collect(&CONTAINER_OF(watch, struct daemon, rendered_watch)->rendered, &tasks);
    LIST_EACH (struct item, item, &tasks, task.link) {
        list_remove(&item->task.link);
        item_rendered(item);
    }
}

static void collect_fetched(struct watch *watch, uint32_t events)
{
    (void)events;
    struct list requests;
    list_init(&requests);
    mailbox_collect(&CONTAINER_OF(watch, struct daemon, fetched_watch)->fetched, &requests);
    LIST_EACH (struct item, item, &requests, request.link) {
        list_remove(&item->request.link);
        fetch_finished(item);
    }
}

static void collect_sequenced(struct watch *watch, uint32_t events)
{
    (void)events;
    struct list groups;
    list_init(&groups);
    mailbox_collect(&CONTAINER_OF(watch, struct daemon, sequenced_watch)->sequenced, &groups);
    LIST_EACH (struct read_group, group, &groups, link)
        spool_receive(group);
}

static void rebalance(struct timer *timer)
{
    budget_rebalance(CONTAINER_OF(timer, struct daemon, rebalance));
}

static void exit_if_idle(struct timer *timer)
{
    struct daemon *daemon = CONTAINER_OF(timer, struct daemon, idle_exit);
    if (!list_empty(&daemon->connections) || !list_empty(&daemon->creations))
        return;
    log_info("stopping, as no trainer is left");
    loop_stop(daemon->loop);
}

void daemon_note_use(struct daemon *daemon)
{
    timer_cancel(&daemon->idle_exit);
    if (daemon->idle_exit_ns)
        timer_request(daemon->loop, &daemon->idle_exit, now_ns() + daemon->idle_exit_ns);
}

static int open_mailbox(struct daemon *daemon, struct mailbox *mailbox, struct watch *watch,
                        void (*collect)(struct watch *, uint32_t), struct error *err)
{
    TRY(mailbox_init(mailbox, err));
    *watch = (struct watch){ mailbox->fd, collect };
    int code = -loop_watch(daemon->loop, watch, EPOLLIN);
    return code ? fail(err, code, "cannot set up the event loop: %m") : 0;
}

static int start(struct daemon *daemon, struct error *err)
{
    TRY(cpu_choose(&daemon->isa, err));
    TRY(reader_choose_backend(&daemon->read_backend, err));
    TRY(loop_new(&daemon->loop, err));
    TRY(open_mailbox(daemon, &daemon->rendered, &daemon->rendered_watch, collect_rendered, err));
    TRY(open_mailbox(daemon, &daemon->fetched, &daemon->fetched_watch, collect_fetched, err));
    TRY(open_mailbox(daemon, &daemon->sequenced, &daemon->sequenced_watch, collect_sequenced, err));
    daemon->renderers = calloc(daemon->threads, sizeof *daemon->renderers);
    if (!daemon->renderers)
        return fail_memory(err);
    for (unsigned i = 0; i < daemon->threads; i++) {
        daemon->renderers[i] = renderer_new(daemon->isa, budget_worker_bytes(daemon));
        if (!daemon->renderers[i])
            return fail_memory(err);
    }
    return workers_new(daemon->threads, run_task, daemon->renderers, &daemon->rendered,
                       &daemon->workers, err);
}

int daemon_new(unsigned threads, size_t memory_bytes, struct daemon **out, struct error *err)
{
    struct daemon *daemon = calloc(1, sizeof *daemon);
    if (!daemon)
        return fail_memory(err);
    daemon->threads = threads;
    daemon->memory_bytes = memory_bytes;
    daemon->started_at = now_ns();
    list_init(&daemon->streams);
    list_init(&daemon->connections);
    list_init(&daemon->creations);
    timer_init(&daemon->rebalance, rebalance);
    timer_init(&daemon->idle_exit, exit_if_idle);
    int result = start(daemon, err);
    if (result < 0)
        daemon_free(daemon);
    else
        *out = daemon;
    return result;
}

static void drain_streams(struct daemon *daemon)
{
    LIST_EACH (struct stream, stream, &daemon->streams, link)
        stream_remove(stream, ERESTART, "the daemon has stopped");
    connections_close_all(daemon);
    for (;;) {
        LIST_EACH (struct stream, stream, &daemon->streams, link)
            stream_pump(stream);
        if (list_empty(&daemon->streams))
            return;
        struct pollfd mailboxes[] = { { daemon->rendered.fd, POLLIN, 0 },
                                      { daemon->fetched.fd, POLLIN, 0 },
                                      { daemon->sequenced.fd, POLLIN, 0 } };
        poll(mailboxes, COUNT_OF(mailboxes), -1);
        collect_rendered(&daemon->rendered_watch, 0);
        collect_fetched(&daemon->fetched_watch, 0);
        collect_sequenced(&daemon->sequenced_watch, 0);
    }
}

void daemon_free(struct daemon *daemon)
{
    if (!daemon)
        return;
    drain_streams(daemon);
    workers_free(daemon->workers);
    for (unsigned i = 0; daemon->renderers && i < daemon->threads; i++)
        renderer_free(daemon->renderers[i]);
    free(daemon->renderers);
    if (daemon->rendered_watch.ready)
        mailbox_destroy(&daemon->rendered);
    if (daemon->fetched_watch.ready)
        mailbox_destroy(&daemon->fetched);
    if (daemon->sequenced_watch.ready)
        mailbox_destroy(&daemon->sequenced);
    loop_free(daemon->loop);
    free(daemon);
}
