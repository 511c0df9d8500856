/* Drives flows: starts one with the intake that suits its source, lets it do whatever has become
 * possible each time that it is woken, and ends it. */
#pragma once
#include "daemon/flow/flow.h"

/* `host`, `ops`, `name` and `spec` are set, and the rest is zero. */
int pump_start(struct flow *flow, struct error *err);
/* Its trainers get `why` as an error. It drains once their sessions have closed them. */
void pump_end(struct flow *flow, const struct error *why);
/* Only for a flow that has drained. */
void pump_stop(struct flow *flow);

/* Plans, reads, renders, delivers and frees. The flow may drain. */
void pump_run(struct flow *flow);
/* Takes over what was in one of the host's mailboxes. */
void pump_receive(enum mail_kind kind, struct list *letters);
