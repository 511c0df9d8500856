/* Where daemons keep their sockets. The daemon and its clients have to agree on this. */
#pragma once
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SYSTEM_RUNTIME_DIR "/run/echod"

/* The folder of a daemon that this user starts without naming one. */
static inline void own_runtime_dir(char *out, size_t out_bytes)
{
    const char *session = getenv("XDG_RUNTIME_DIR");
    if (session && *session == '/' && access(session, W_OK) == 0)
        snprintf(out, out_bytes, "%s/echod", session);
    else if (geteuid() == 0)
        snprintf(out, out_bytes, "%s", SYSTEM_RUNTIME_DIR);
    else
        snprintf(out, out_bytes, "/tmp/echod-%u", geteuid());
}
