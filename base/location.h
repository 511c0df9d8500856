/* A location is a path, a URL or pipe:COMMAND. The last two may hold credentials. */
#pragma once
#include <stdbool.h>

/* Stands in for a credential wherever settings are shown. */
#define HIDDEN "<hidden>"
#define PYTHON_SCHEME "python://"
#define PIPE_PREFIX "pipe:"

bool location_is_url(const char *location);
bool location_is_pipe(const char *location);
bool location_is_local(const char *location);
/* Where the first location of a list ends: at "::", unless that is in an IPv6 address such as
 * [::1]. Only the text after it decides, so a part, once cut out, is never split again. */
const char *location_end(const char *list);
/* Returns a new string that is safe to show, or null when memory runs out. A URL loses its user,
 * password and query. A command keeps its program and the words that are paths or URLs. */
char *location_redact(const char *location);
/* The same for all URLs within a text. */
char *location_redact_urls(const char *text);
