/* Serves the API on a listening socket. Each connection has a thread, so a request that indexes a
 * large source holds up no other. */
#pragma once
#include "api/backend.h"

struct http_server;

/* Takes over `listen_fd`. The backend must outlive the server. */
int http_start(int listen_fd, struct api_backend *backend, struct http_server **out,
               struct error *err);
/* Waits for the requests in progress. */
void http_stop(struct http_server *server);
