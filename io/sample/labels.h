/* Makes numbers and labels of what a sample has. Errors are as convert.h describes them. */
#pragma once
#include "io/sample/class_names.h"
#include "io/sample/value.h"

/* A whole number may be written as 3.0, as pandas does in a column with gaps. */
enum numeral { NO_NUMERAL, WHOLE_NUMERAL, REAL_NUMERAL };
enum numeral numeral_parse(struct span_of_text text, int64_t *whole, double *real);

/* For an int or float field, from a number, its digits or a class's name. */
int labels_to_number(const struct field_config *field, struct value *value, struct error *err);
/* The same with one for each box. */
int labels_to_list(const struct field_config *field, struct value *value, struct arena *arena,
                   struct error *err);
int labels_to_multi_hot(const struct field_config *field, struct value *value, struct arena *arena,
                        struct error *err);
