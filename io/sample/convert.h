/* Makes what a sample has into what a field wants. */
#pragma once
#include "io/sample/value.h"

/* -EBADMSG means that it can't be, and the message then completes "it is ...". */
int convert_value(const struct field_config *field, struct value *value, struct arena *arena,
                  struct error *err);
/* Checks an image's size against the one that its annotations state, if its value has a shape. */
int convert_check_size(const struct value *image, int32_t width, int32_t height, bool exif,
                       struct error *err);

/* Whether the field has a number for each box. */
static inline bool field_labels_boxes(const struct field_config *field)
{
    return *field->of && (field->kind == FIELD_INT || field->kind == FIELD_FLOAT);
}

/* Whether a sample is good without it. YOLO has no file for an image with no boxes. */
static inline bool field_may_be_absent(const struct field_config *field)
{
    return *field->fallback || field_labels_boxes(field) ||
           (field->kind == FIELD_BOXES && !strcmp(field->from, "txt"));
}
