/* s3://BUCKET/KEY, with the endpoint, region and credentials of the daemon's AWS variables. */
#pragma once
#include <curl/curl.h>
#include <stdbool.h>

bool s3_is_url(const char *location);
/* Returns a new string, or null when memory runs out. */
char *s3_http_url(const char *location);
/* Has the request signed, if there are credentials. Returns false when memory runs out. */
bool s3_sign(CURL *easy, struct curl_slist **headers);
/* What to check when a request has been refused. */
const char *s3_hint(void);
