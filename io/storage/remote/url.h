/* Takes URLs apart, and judges them. Strings that are returned are new, or null on failure. */
#pragma once
#include <curl/curl.h>

#include "base/array.h"

char *url_part(const char *url, CURLUPart part, unsigned flags);
/* `scheme` includes its "://". */
bool url_has_scheme(const char *url, const char *scheme);
bool url_is_web(const char *url);
/* Whether both have the same scheme, host and port. */
bool url_same_origin(const char *a, const char *b);
/* A null list allows everything. */
bool url_is_allowed(const struct strings *allow, const char *url);
bool path_lies_under(const char *path, const char *folder);
/* Escapes all but RFC 3986's unreserved characters, as a signature for S3 needs it. */
char *url_escape(const char *text, bool keep_slashes);
char *url_unescape(const char *text);
