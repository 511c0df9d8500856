/* Under `order: "shards"` an item's bytes come from a spool: a running sequence of one rank's
 * reads. Feeds at nearby reads of one order share a spool, and a seek starts another. An item keeps
 * its record until its last use, since reading it again would mean a new sequence. */
#pragma once
#include "daemon/flow/shared_read.h"
#include "io/shards/sequence.h"

struct order;

uint64_t spool_key(const struct order *order, uint64_t read);
/* Queues the claim's item, which has no record. Gives it one at once if it can. */
void spool_request(struct claim *claim);
void spool_receive(struct read_group *group);
/* Passes on the demand, and stops and frees the spools that nobody needs. */
void spools_pump(struct stream *stream);
/* What the spools' shuffle buffers take. */
size_t spools_bytes(const struct stream *stream);

/* Swaps in a bad sample's next substitute, or with attempt -1 the planned sample again. */
void spool_substitute(struct item *item, int attempt);
/* Lets go of the substitutes, or of the record too. */
void spool_release(struct item *item, bool record_too);
