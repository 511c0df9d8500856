/* Opens the streams of the config file and the saved ones, and follows changes of that file. */
#pragma once
#include "daemon/control/service.h"
#include "daemon/process/options.h"

/* Checks the streams' settings, and with `find_sources` that their files are there. */
int configured_check(const struct options *options, bool find_sources, struct error *err);
/* Before the loop runs. Each stream is opened on a thread of its own, so none waits for another,
 * and one that fails is tried again until it is deleted or replaced. */
int configured_open(struct service *service, const struct options *options, struct error *err);
/* From another thread than the loop's. A broken file changes nothing. */
int configured_reload(struct service *service, const struct options *running, struct error *err);
