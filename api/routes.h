/* Maps HTTP requests to calls of the backend, and results to statuses. Knows no sockets. */
#pragma once
#include "api/keys.h"

struct api {
    struct api_backend backend;
    struct keys keys;
    char url[320]; /* at which a browser on this machine finds it; empty without TCP */
};

struct api_request {
    const char *method, *path; /* the path still has its %-escapes */
    const char *body;
    size_t body_bytes;
    struct caller caller;
    bool over_tcp;
    struct api_client client;
};

struct api_response {
    unsigned status;
    const char *type;
    char *text;     /* the caller frees it; null hangs up */
    char allow[48]; /* the methods that the path takes, with status 405 */
};

extern const struct route {
    const char *method, *pattern; /* '*' stands for a stream's name; a null method ends the table */
    enum api_action action;
    const char *body, *reply; /* the names of schemas; a reply may be a media type instead */
    const char *summary;
} routes[];

extern const struct failure {
    int code; /* 0 in the last row, which stands for any other */
    unsigned status;
    const char *name;
} failures[];

bool route_needs_token(const char *path);
struct api_response routes_serve(struct api *api, const struct api_request *request);
struct api_response routes_refuse(const struct error *err);
