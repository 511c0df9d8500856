/* An item is one sample in one pass, on its way from the source to the batches that use it. Jobs
 * that come to the same item share it. It lives while some feed has a claim on it, and is with at
 * most one reader or worker at a time. */
#pragma once
#include "daemon/process/workers.h"
#include "daemon/render/render.h"
#include "io/storage/reader.h"

struct batch;
struct feed;
struct stream;

enum item_state {
    ITEM_IDLE,
    ITEM_QUEUED, /* in one of the fetcher's queues */
    ITEM_READING,
    ITEM_RENDERING,
};

struct item {
    struct list link;
    struct stream *stream;
    uint64_t key;
    enum item_state state;
    struct list claims;
    struct list waiting; /* rows for its next turn with a worker */

    struct read_request request; /* its buffer is set while the item has fresh bytes */
    bool urgent;                 /* rows wait for the read */
    unsigned failed_reads;
    int64_t retry_at;
    struct record *record;    /* from a spool, in place of the request */
    struct read_group *group; /* its substitutes, until it has proved good */
    uint8_t place_in_group;

    struct list replaced; /* the bad samples that came before the present substitute */
    unsigned substitutions;
    struct task task;
    struct render render;
    union number numbers[];
};

/* One feed's interest in an item, as one of its reads. */
struct claim {
    struct list link;
    struct item *item;
    struct feed *feed;
    uint64_t read;
    bool planned; /* until then, the feed's present settings predict its uses */
    uint8_t point;
    uint64_t pending;   /* the uses not yet delivered */
    uint64_t rendering; /* those of them that a worker has */
};

struct row {
    struct render_row render;
    struct batch *batch;
    struct claim *claim; /* null once the row is finished or its batch is abandoned */
    bool at_worker;
    bool dropped; /* a bad sample in an evaluation */
};

/* Finds or makes the feed's claim on a read. Returns null when memory runs out. */
struct claim *claim_get(struct feed *feed, uint64_t read);
/* Its rows must have been abandoned. */
void claim_drop(struct claim *claim);
/* Queues a row with its claim's item. It comes back through batch_finish_row. */
void claim_request_row(struct claim *claim, struct row *row);

/* Takes an item's next step, if it has one: to the source, to a worker, or away. */
void item_advance(struct item *item);
void claim_read_ahead(struct claim *claim);
void item_rendered(struct item *item);
/* Fails the batches of the rows that wait for it. */
void item_fail(struct item *item, const struct error *err);
/* Releases what no claim needs any more, or what the store wants back. */
void items_trim(struct stream *stream);
/* The memory that items take outside the store. */
size_t items_overhead_bytes(const struct stream *stream);
