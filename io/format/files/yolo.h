/* YOLO data sets: images, and for each a text file of boxes at the same place under labels/. */
#pragma once
#include "io/format/format.h"

extern const struct format yolo_format;
