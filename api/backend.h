/* The one interface through which the API reaches streams. Calls come from any thread, may block,
 * and arrive with their bodies already parsed and checked. */
#pragma once
#include <poll.h>

#include "base/caller.h"
#include "config/echo_settings.h"
#include "config/stream_settings.h"

enum api_action {
    API_HEALTH,
    API_STATUS,
    API_LIST,
    API_PUT,    /* create or replace */
    API_ENSURE, /* the same, but an equal stream keeps the live settings that aren't given */
    API_SHOW,
    API_PATCH,
    API_DELETE,
    API_SHOW_ECHO,
    API_RETUNE,
    API_STATS,
    API_PREVIEW,
    API_ALL_STATS, /* {"status": ..., "streams": {NAME: stats}} */
    /* These never reach the backend. */
    API_TICKET,
    API_OPENAPI,
    API_ASSET,
};

/* A client's socket, with the events that show that it has gone. Zero where there is none. */
struct api_client {
    int fd;
    short gone;
};

static inline bool api_client_has_gone(const struct api_client *client)
{
    return client->gone && poll(&(struct pollfd){ client->fd, client->gone, 0 }, 1, 0) > 0;
}

struct api_call {
    struct api_client client;
    enum api_action action;
    struct caller caller;
    uint64_t config_hash;         /* of its settings in the config file, for a stream from there */
    bool restoring;               /* from a file, so there is nothing new to save */
    char name[NAME_BYTES];        /* for API_ENSURE, empty asks for a derived one */
    struct stream_config *config; /* the backend may take it over and leave null */
    struct live_patch live;
    struct retune_request retune;
};

enum { API_CREATED = 1 };

/* Returns 0, API_CREATED or a negative errno: ENOENT for an unknown stream or job, EBUSY for a
 * conflict, ECANCELED for a creation that was given up, ERESTART once the daemon stops,
 * EPERM for a lack of rights, EBADMSG for a source that can't be used, EINVAL for another
 * fault of the caller's. */
struct api_backend {
    int (*serve)(void *context, struct api_call *call, json_t **reply, struct error *err);
    void *context;
};
