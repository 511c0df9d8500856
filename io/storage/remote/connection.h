/* libcurl's handles, kept between transfers so that their connections and TLS sessions last. */
#pragma once
#include <curl/curl.h>

#include "base/list.h"

/* It belongs to whoever took it. */
struct connection_handles {
    CURLM *multi;
    CURL *easy;
    struct list link;
    int64_t idle_since;
};

/* Returns null when memory runs out. */
struct connection_handles *handles_take(void);
/* No transfer may be under way. */
void handles_give_back(struct connection_handles *handles);
/* The file of trusted certificates, or null for libcurl's own. */
const char *default_certificates(void);
