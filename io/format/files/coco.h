/* COCO: a JSON file of boxes, and a folder of images. Crowds are left out. */
#pragma once
#include "io/format/format.h"

extern const struct format coco_format;
