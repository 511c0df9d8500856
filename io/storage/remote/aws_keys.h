/* Finds an account's AWS keys where AWS's own tools look, and renews them before they expire. */
#pragma once
#include "io/storage/remote/transfer.h"

/* Copies the keys. They are empty where there are none. */
int aws_keys_get(const struct requester *requester, struct aws_keys *keys, struct error *err);
/* A server has refused the keys that signed these headers. Returns whether there are others now. */
int aws_keys_replace(const struct requester *requester, const struct strings *headers,
                     struct error *err);
