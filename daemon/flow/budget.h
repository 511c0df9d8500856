/* Divides --memory. Rings come first. The rest is shared among the streams in use, equally among
 * those that want more than an equal part, and pays for their read-ahead and their stores. */
#pragma once
#include "daemon/control/daemon.h"
#include "daemon/render/spec.h"
#include "echo/tune/supply.h"

struct job;
struct stream;

/* Checks that the smallest ring would fit, if nothing else were running. */
int budget_check_ring(size_t memory_bytes, const struct stream_spec *spec, struct error *err);
/* A ring gets fewer slots when memory is short. */
int budget_take_ring(struct stream *stream, unsigned *slots, struct error *err);
void budget_return_ring(struct stream *stream, unsigned slots);

/* The working memory that each worker may hold on to. */
size_t budget_worker_bytes(const struct daemon *daemon);

void budget_rebalance(struct daemon *daemon);
void budget_request_rebalance(struct daemon *daemon);
/* The stream's store may have refused something. */
void budget_note_shortage(struct stream *stream);
/* Its landmarks may have grown, which leaves less for its store. */
void budget_note_growth(struct stream *stream);
bool budget_has_room_to_share(struct stream *stream);
/* Logs, now and then, what a store that is too small costs. */
void budget_warn_of_misses(const struct job *job, const struct supply *supply, int64_t now);
