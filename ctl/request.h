/* Calls to the daemon's API on its unix socket. */
#pragma once
#include "ctl/command.h"

/* `stream` is a name or null, and `body` may be null. A refusal's message becomes the error. */
int request(struct invocation *invocation, const char *method, const char *stream, const char *path,
            const json_t *body, json_t **reply, struct error *err);

static inline const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "-";
}

static inline double number_at(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}
