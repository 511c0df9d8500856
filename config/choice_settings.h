/* The settings that choose among a source's samples. */
#pragma once
#include "config/setting.h"
#include "config/stream_config.h"

/* Into a struct fractions, and a char[NAME_BYTES]. */
extern const struct setting_type setting_split, setting_sample_weights;

/* Checks them against the other settings. */
int choice_settings_check(const struct stream_config *config, struct error *err);
