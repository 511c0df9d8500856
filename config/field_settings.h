/* The `fields` setting: what a batch holds, and where in a sample that comes from. */
#pragma once
#include "config/setting.h"
#include "config/stream_config.h"

/* Parses into the struct stream_config itself. */
extern const struct setting_type setting_fields;

json_t *field_settings_show(const struct field_config *field);
