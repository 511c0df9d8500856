#include "ctl/class_counts.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/text.h"
#include "ctl/output.h"

/* Larger labels are no classes, but ids of some kind. */
enum { MAX_LABEL = 1000000, PRINTED_CLASSES = 20 };

static int count(struct class_counts *counts, int64_t label, struct error *err)
{
    if (label < 0 || label > MAX_LABEL)
        return 0;
    if (!ARRAY_RESERVE(counts->counts, counts->capacity, (size_t)label + 1))
        return fail_memory(err);
    while (counts->length <= (size_t)label)
        counts->counts[counts->length++] = 0;
    counts->counts[label]++;
    return 0;
}

int class_counts_add(struct class_counts *counts, const struct value *value, struct error *err)
{
    const struct field_config *field = counts->field;
    counts->samples++;
    if (field->kind == FIELD_INT && !*field->of)
        return count(counts, value->number.integer, err);
    for (size_t i = 0; i < value_count(value); i++) {
        if (field->kind == FIELD_INT)
            TRY(count(counts, value_integer_at(value, i), err));
        else if (value_real_at(value, i) > 0)
            TRY(count(counts, (int64_t)i, err));
    }
    return 0;
}

int class_counts_begin(struct class_counts *counts, const struct source *source,
                       const struct stream_config *config, struct error *err)
{
    int place = source->label_field;
    for (int i = 0; place < 0 && i < (int)config->field_count; i++) {
        const struct field_config *field = &config->fields[i];
        place = field->kind == FIELD_MULTI_HOT || (field->kind == FIELD_INT && *field->of) ? i : -1;
    }
    counts->field = place < 0 ? NULL : &config->fields[place];
    if (!counts->field || source->in_shard_order || !source->row->holds ||
        !source->row->holds(source, counts->field))
        return 0;
    for (uint64_t i = 0; i < source->samples; i++) {
        struct sample sample;
        struct value value;
        int result = sample_open(&sample, source, raw_sample_at(source, i, NULL, 0), err);
        if (result == 0)
            result = sample_find_field(&sample, counts->field, &value, err);
        if (result == 0)
            result = class_counts_add(counts, &value, err);
        sample_release(&sample);
        if (result != -EBADMSG)
            TRY(result);
    }
    return 1;
}

struct named_count {
    char name[NAME_BYTES];
    uint64_t count;
};

static size_t class_total(const struct class_counts *counts)
{
    const struct class_names *classes = counts->field ? counts->field->classes : NULL;
    return MAX(counts->length, classes ? classes->names.count : 0);
}

/* A class with a name is listed even where it has no sample. */
static bool get(const struct class_counts *counts, size_t label, struct named_count *out)
{
    const struct class_names *classes = counts->field->classes;
    const char *name = classes && label < classes->names.count ? classes->names.items[label] : NULL;
    out->count = label < counts->length ? counts->counts[label] : 0;
    if (name && (strcmp(name, "N/A") != 0 || classes->numerals_are_names)) {
        text_escape(out->name, sizeof out->name, name);
        return true;
    }
    snprintf(out->name, sizeof out->name, "%zu", label);
    return out->count;
}

json_t *class_counts_describe(const struct class_counts *counts)
{
    json_t *object = class_total(counts) ? json_object() : json_null();
    struct named_count each;
    for (size_t label = 0; label < class_total(counts); label++)
        if (get(counts, label, &each))
            json_object_set_new(
                object, each.name,
                json_integer((json_int_t)each.count +
                             json_integer_value(json_object_get(object, each.name))));
    return object;
}

static int compare_counts(const void *left, const void *right)
{
    const struct named_count *a = left, *b = right;
    return a->count == b->count ? strcmp(a->name, b->name) : a->count < b->count ? 1 : -1;
}

void class_counts_print(const struct class_counts *counts)
{
    size_t listed = 0;
    AUTO_FREE struct named_count *all = calloc(class_total(counts) + 1, sizeof *all);
    for (size_t label = 0; all && label < class_total(counts); label++)
        listed += get(counts, label, &all[listed]);
    if (!listed)
        return;
    qsort(all, listed, sizeof *all, compare_counts);
    print_line("%-20s in %" PRIu64 " samples", "class_counts", counts->samples);
    for (size_t i = 0; i < listed; i++) {
        if (i < PRINTED_CLASSES / 2 || i + PRINTED_CLASSES / 2 >= listed)
            print_line("  %-18s %" PRIu64, all[i].name, all[i].count);
        else if (i == PRINTED_CLASSES / 2)
            print_line("  ... (%zu in all)", listed);
    }
}
