/* The types of operations' parameters, in the forms that torchvision and timm take. */
#pragma once
#include "config/setting.h"

/* Into uint32_t[2], [4] and [3]. */
extern const struct setting_type parameter_sides, parameter_padding, parameter_colour;
/* Into double[2]. One number is a distance from the neutral amount for a jitter, both ends for a
 * sigma, and a distance from 0 for angles. */
extern const struct setting_type parameter_range, parameter_jitter, parameter_sigma,
    parameter_angles;
/* Into double[4], and the structs op_point, op_options, op_value and timm_config. */
extern const struct setting_type parameter_shear, parameter_point, parameter_options,
    parameter_paint, parameter_timm_config;
