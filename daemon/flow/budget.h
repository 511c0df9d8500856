/* Divides --memory. Rings come first, and then what trainers can't do without. The rest is shared
 * among the streams in use, equally by owner among those that want more than an equal part, and
 * pays for their read-ahead, their stores, and the results of their trainers' own workers. */
#pragma once
#include "base/caller.h"
#include "daemon/flow/flow.h"
#include "echo/plan/order.h"

void budget_init(struct host *host, size_t memory_bytes);
/* The working memory that each worker may hold on to. */
size_t budget_worker_bytes(const struct host *host);
/* Refuses a trainer whose shuffle buffer and reads could never fit. An administrator may go past
 * --memory, as far as the machine allows. */
int budget_admit(const struct flow *flow, const struct order *order,
                 const struct echo_settings *echo, const struct caller *caller, struct error *err);
/* What it takes besides its rings, its store and its reads' records. */
size_t budget_other_bytes(const struct flow *flow);
/* Says that the stream takes more than --memory has room for, if it does. */
bool budget_describe_excess(const struct flow *flow, struct error *what);
/* Answers a host_request_rebalance, if there was one. */
void budget_catch_up(struct host *host);
/* What its trainers' own workers hold. */
size_t budget_results_bytes(const struct flow *flow);
/* Its landmarks may have grown, which leaves less for its store. */
void budget_note_growth(struct flow *flow);
