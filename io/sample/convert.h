/* Makes what a sample has into what a field wants. */
#pragma once
#include "io/sample/value.h"

/* -EBADMSG means that it can't be, and the message then completes "it is ...". */
int convert_value(const struct field_config *field, struct value *value, struct arena *arena,
                  struct error *err);
/* Whether the field has a number for each box. */
static inline bool field_labels_boxes(const struct field_config *field)
{
    return *field->of && (field->kind == FIELD_INT || field->kind == FIELD_FLOAT);
}
