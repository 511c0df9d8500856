/* Serves the API on a listening socket, unix or TCP. Each connection has a thread, so a request
 * that indexes a large source holds up no other. */
#pragma once
#include "api/routes.h"

struct http_server;

/* The texts of PEM files, which must outlive the server. */
struct http_tls {
    const char *certificate, *key;
};

/* Takes over `listen_fd`. `tls` may be null. The API must outlive the server. */
int http_start(int listen_fd, struct api *api, const struct http_tls *tls, struct http_server **out,
               struct error *err);
/* Waits for the requests in progress. */
void http_stop(struct http_server *server);
