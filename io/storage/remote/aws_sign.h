/* AWS Signature Version 4. libcurl's own differs between its versions in what it signs. */
#pragma once
#include "io/storage/remote/transfer.h"

/* Adds the signature's headers to a GET, or to a POST with `body`. The URL must be in canonical
 * form already: escaped by url_escape, with its query sorted. */
int aws_sign(struct attempt *attempt, const struct aws_keys *keys, const char *region,
             const char *service, const char *body, struct error *err);
