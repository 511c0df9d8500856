/* The API's replies. Each shares no part with the daemon's state, and is null when memory runs out.
 */
#pragma once
#include "config/echo_settings.h"
#include "daemon/control/daemon.h"

json_t *report_status(struct daemon *daemon);
json_t *report_streams(struct daemon *daemon);
json_t *report_stream(struct stream *stream);
/* After a retune, tells of just the jobs that it was for, from the step at which it acts. */
json_t *report_echo(struct stream *stream, const struct retune_request *request);
json_t *report_stats(struct stream *stream);
json_t *report_all_stats(struct daemon *daemon);
