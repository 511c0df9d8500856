/* Prometheus's text format. */
#pragma once
#include <jansson.h>

/* Takes the reply to API_ALL_STATS. Returns a new string, or null when memory runs out. */
char *metrics_format(json_t *all);
