/* What the whole daemon shares. Only the holder of the loop's lock may touch it. */
#pragma once
#include "base/cpu.h"
#include "daemon/process/loop.h"
#include "daemon/process/workers.h"
#include "echo/tune/meter.h"
#include "io/storage/reader.h"

/* A stream that an API thread is making. */
struct making {
    struct list link;
    const char *name;
    struct progress progress;
};

struct daemon {
    struct loop *loop;
    enum isa isa;
    enum read_backend read_backend;
    unsigned threads;
    size_t memory_bytes;
    const char *state_dir; /* or null */
    int64_t started_at;

    struct workers *workers;
    void **renderers; /* one for each worker */
    struct mailbox rendered, fetched, sequenced;
    struct watch rendered_watch, fetched_watch, sequenced_watch;

    struct list streams; /* deleted ones stay until their last trainer and task are gone */
    struct list connections;
    size_t pending_state_bytes;
    struct list creations; /* struct making */
    int64_t idle_exit_ns;  /* 0: the daemon stays, with or without trainers */
    struct timer idle_exit;

    size_t ring_bytes;
    struct timer rebalance;
    int64_t work_ns;
    struct average work_rate; /* worker seconds a second */
};

int daemon_new(unsigned threads, size_t memory_bytes, struct daemon **out, struct error *err);
/* Starts the countdown to an idle exit anew. */
void daemon_note_use(struct daemon *daemon);
/* Tells the trainers, and waits for the reads and tasks in flight. The loop has stopped. */
void daemon_free(struct daemon *daemon);
