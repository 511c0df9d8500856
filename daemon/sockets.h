/* The runtime directory, which one daemon at a time may have, and the sockets in it. */
#pragma once
#include "base/error.h"

struct sockets {
    int folder_fd; /* locked for as long as the daemon lives */
    int api_fd, data_fd;
};

#define SOCKETS_CLOSED ((struct sockets){ -1, -1, -1 })

int sockets_open(struct sockets *sockets, const char *folder, struct error *err);
/* Removes the sockets' names. Safe in a signal handler. */
void sockets_unlink(const struct sockets *sockets);
void sockets_close(struct sockets *sockets);
