/* Checks what a new trainer asks for, and finds or starts its job. */
#pragma once
#include "daemon/session/replay.h"

struct attach_request {
    const struct attach_message *message;
    const char *state; /* a saved one, or null */
    uid_t user;
    pid_t pid;
};

/* Where the trainer goes. Its job may be empty until it has joined. */
struct attachment {
    struct job *job;
    struct order order;
    uint64_t step;
    struct ring_request ring;
};

enum { ATTACH_NEEDS_REPLAY = 1 };

/* After ATTACH_NEEDS_REPLAY, advance `*replay`, which starts out null, and call again. After
 * -EINPROGRESS, call again later. */
int attach_find_place(struct streams *streams, const struct attach_request *asked,
                      struct replay **replay, struct attachment *out, struct error *err);
