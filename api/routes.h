/* Maps HTTP requests to calls of the backend, and results to statuses. Knows no sockets. */
#pragma once
#include "api/backend.h"

struct api_request {
    const char *method, *path; /* the path still has its %-escapes */
    const char *body;
    size_t body_bytes;
    uid_t user;
};

struct api_response {
    unsigned status;
    json_t *body;   /* null when memory ran out */
    char allow[48]; /* the methods that the path takes, with status 405 */
};

struct api_response routes_serve(const struct api_backend *backend,
                                 const struct api_request *request);
struct api_response routes_refuse(const struct error *err);
