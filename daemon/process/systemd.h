/* systemd's protocols for readiness and the watchdog. Without systemd they do nothing. They are
 * stable and tiny, which spares a wheel from carrying libsystemd. */
#pragma once
#include "daemon/process/loop.h"

/* Reads and clears the variables, so that commands don't inherit them. Returns how many sockets
 * were passed, from descriptor 3 on. */
int systemd_init(void);
void systemd_notify(const char *state);
/* From the loop, so that a loop which hangs gets the daemon restarted. */
void systemd_start_watchdog(struct loop *loop);
