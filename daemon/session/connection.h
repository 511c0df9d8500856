/* Trainers' sockets. Nothing here blocks, and a trainer that breaks the protocol or stops reading
 * loses only its own connection. The listener owns the connections, and only their own handlers
 * free them. */
#pragma once
#include "daemon/process/loop.h"
#include "daemon/session/stream.h"

struct listener {
    struct loop *loop;
    struct streams *streams;
    void (*closed_one)(struct listener *listener);

    struct watch watch;
    struct timer resume;
    struct list connections;
    size_t pending_state_bytes;
};

void listener_init(struct listener *listener, struct loop *loop, struct streams *streams,
                   void (*closed_one)(struct listener *listener));
/* The socket stays the caller's. */
int listener_start(struct listener *listener, int fd, struct error *err);
/* Takes in what trainers have already sent, so that an API call sees all that came before it. */
void listener_catch_up(struct listener *listener);
void listener_close_all(struct listener *listener);
