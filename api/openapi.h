/* Describes the API from the tables of its routes, settings and figures. */
#pragma once
#include <jansson.h>

json_t *openapi_describe(void);
