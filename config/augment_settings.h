/* The `augment` setting: a list of operations with torchvision's parameters, or a preset. */
#pragma once
#include "config/setting.h"
#include "config/stream_config.h"

/* Parses into a struct op_list. */
extern const struct setting_type setting_augment;

/* Fills in a preset's operations, which depend on the mode. */
int augment_expand_preset(struct op_list *list, enum stream_mode mode, struct error *err);
/* Fails if the size of the result would depend on the draw. */
int augment_check_size(const struct op_list *list, struct error *err);
json_t *augment_settings_describe(void);
