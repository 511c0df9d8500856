/* Counts the samples, or the boxes, of each class. */
#pragma once
#include <jansson.h>

#include "io/source/source.h"

/* Starts zeroed. */
struct class_counts {
    const struct field_config *field; /* null where samples have no class */
    uint64_t samples;                 /* that were counted */
    uint64_t *counts;
    size_t length, capacity;
};

/* Chooses the field. If the format holds it, this counts all samples, and returns 1. */
int class_counts_begin(struct class_counts *counts, const struct source *source,
                       const struct stream_config *config, struct error *err);
/* Adds one sample's value of that field. */
int class_counts_add(struct class_counts *counts, const struct value *value, struct error *err);
/* An object with each class's name or number, or null. */
json_t *class_counts_describe(const struct class_counts *counts);
/* Prints all of a few classes, and else the largest and smallest. */
void class_counts_print(const struct class_counts *counts);
