/* Trainers' sockets. Nothing here blocks, and a trainer that breaks the protocol or stops reading
 * loses only its own connection. */
#pragma once
#include <sys/types.h>

#include "daemon/control/daemon.h"

struct batch;
struct connection;

struct listener {
    struct daemon *daemon;
    struct watch watch;
    struct timer resume;
};

/* The socket stays the caller's. */
int listener_start(struct listener *listener, struct daemon *daemon, int fd, struct error *err);
/* Takes in what trainers have already sent, so that an API call sees all that came before it. */
void connections_catch_up(struct daemon *daemon);
void connections_close_all(struct daemon *daemon);

pid_t connection_pid(const struct connection *connection);
uid_t connection_user(const struct connection *connection);
/* `fd` stays the caller's; -1 sends none. */
void connection_send(struct connection *connection, const void *message, size_t bytes, int fd);
void connection_send_error(struct connection *connection, const struct error *err);
/* Sends the batch, after its bad samples and any store segments that it needs. */
void connection_send_batch(struct connection *connection, const struct batch *batch, uint32_t slot,
                           uint32_t seeks);
