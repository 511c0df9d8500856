/* Divides --memory. Rings come first. The rest is shared among the streams in use, equally by owner
 * among those that want more than an equal part, and pays for their read-ahead, their stores, and
 * the results of their trainers' own workers. */
#pragma once
#include "daemon/flow/flow.h"

void budget_init(struct host *host, size_t memory_bytes);
/* The working memory that each worker may hold on to. */
size_t budget_worker_bytes(const struct host *host);
/* Answers a host_request_rebalance, if there was one. */
void budget_catch_up(struct host *host);
/* What its trainers' own workers hold. */
size_t budget_results_bytes(const struct flow *flow);
/* Its landmarks may have grown, which leaves less for its store. */
void budget_note_growth(struct flow *flow);
