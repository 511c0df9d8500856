/* The kinds of server, one for each scheme. */
#pragma once
#include "io/storage/remote/transfer.h"
#include "io/storage/remote/url.h"

extern const struct protocol s3_protocol, hub_protocol;

static inline const struct protocol *protocol_of(const char *url)
{
    static const struct protocol *const named[] = { &s3_protocol, &hub_protocol };
    for (size_t i = 0; i < COUNT_OF(named); i++)
        if (url_has_scheme(url, named[i]->name))
            return named[i];
    return &web_protocol;
}
