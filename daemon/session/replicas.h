/* Replicas are trainers that hold one rank together. In one job they follow one log of retunes, and
 * so get the same bytes. Daemons don't know of each other, so where a rank's replicas are on
 * several machines, whatever would retune them at different steps is refused. A daemon can tell
 * that it has only some of them where it lacks replica 0. */
#pragma once
#include "daemon/session/job.h"

/* Call when a trainer has joined its job. */
void replicas_note_arrival(struct job *job);
/* Call when a trainer has taken a batch. Fails if its batches may come to differ from replica 0's.
 */
int replicas_check(const struct job *job, const struct trainer *trainer, struct error *err);
/* Fails if the job's retunes have to name their step. */
int replicas_check_open_retune(const struct job *job, struct error *err);
