/* The runtime directory, which one daemon at a time may have, and the listening sockets. */
#pragma once
#include "daemon/process/options.h"

struct sockets {
    int folder_fd; /* locked for as long as the daemon lives */
    int api_fd, data_fd, tcp_fd;
    bool inherited; /* the unix sockets are systemd's, and stay */
};

/* Makes those that aren't among the `passed` descriptors from 3 on. */
int sockets_open(struct sockets *sockets, const struct options *options, int passed,
                 struct error *err);
/* Where a browser on this machine finds the TCP socket. */
void sockets_url(const struct sockets *sockets, bool secure, char *out, size_t out_bytes);
/* Removes the sockets' names. Safe in a signal handler. */
void sockets_unlink(const struct sockets *sockets);
void sockets_close(struct sockets *sockets);
