#include "io/sample/labels.h"

#include <inttypes.h>
#include <math.h>

#include "base/invariant.h"

enum { SHOWN_BYTES = 60 };

enum numeral numeral_parse(struct span_of_text text, int64_t *whole, double *real)
{
    char digits[64], *end;
    if (!text.length || text.length >= sizeof digits)
        return NO_NUMERAL;
    *(char *)mempcpy(digits, text.at, text.length) = '\0';
    errno = 0;
    *whole = strtoll(digits, &end, 10);
    *real = (double)*whole;
    if (!errno && end == digits + text.length)
        return WHOLE_NUMERAL;
    *real = strtod(digits, &end);
    if (end != digits + text.length)
        return NO_NUMERAL;
    if (!(fabs(*real) < 0x1p53 && *real == floor(*real)))
        return REAL_NUMERAL;
    *whole = (int64_t)*real;
    return WHOLE_NUMERAL;
}

static struct span_of_text text_of(const struct value *value)
{
    struct value plain = value_without_mark(*value);
    return span_trimmed((const char *)plain.bytes, plain.length);
}

static int shown_bytes(struct span_of_text text)
{
    return (int)MIN(text.length, (size_t)SHOWN_BYTES);
}

/* The field's default stands for "no label", wherever it comes from. */
static bool is_default(const struct field_config *field, int64_t stored)
{
    return *field->fallback && strtod(field->fallback + 1, NULL) == (double)stored;
}

static int set_whole(const struct field_config *field, int64_t stored, int64_t *out,
                     struct error *err)
{
    if (__builtin_add_overflow(stored, field->offset, out))
        return fail(err, EBADMSG, "not a whole number");
    size_t count = field->is_label && field->classes ? field->classes->names.count : 0;
    if (!count || (*out >= 0 && *out < (int64_t)count) ||
        (field->kind == FIELD_INT && is_default(field, stored)))
        return 0;
    return fail(err, EBADMSG, "label %" PRId64 ", outside the %zu classes (0 to %zu); %s", *out,
                count, count - 1,
                *out < 0 ? "check the field's \"offset\", or if that means no label, make it the "
                           "field's \"default\""
                         : "if labels count from 1, give the field \"offset\": -1, or else list "
                           "all classes in \"classes\"");
}

static int from_element(const struct field_config *field, const struct value *from, size_t index,
                        union number *out, struct error *err)
{
    double real = value_real_at(from, index);
    if (field->kind == FIELD_FLOAT) {
        out->real = (float)real;
        return 0;
    }
    if (!element_is_real(from->form.type))
        return set_whole(field, value_integer_at(from, index), &out->integer, err);
    if (!(fabs(real) < 0x1p53 && real == floor(real)))
        return fail(err, EBADMSG, "not a whole number, but %g", real);
    return set_whole(field, (int64_t)real, &out->integer, err);
}

static int from_text(const struct field_config *field, struct span_of_text text, union number *out,
                     struct error *err)
{
    int64_t whole;
    double real;
    enum numeral numeral = numeral_parse(text, &whole, &real);
    if (field->kind == FIELD_FLOAT) {
        out->real = numeral ? (float)real : 0;
        return numeral
                   ? 0
                   : fail(err, EBADMSG, "not a number, but \"%.*s\"", shown_bytes(text), text.at);
    }
    const struct class_names *classes = field->classes;
    bool may_be_name = classes && (classes->numerals_are_names || numeral != WHOLE_NUMERAL);
    out->integer = may_be_name ? class_names_find(classes, text) : -1;
    if (out->integer >= 0)
        return 0;
    if (numeral == WHOLE_NUMERAL && (!may_be_name || is_default(field, whole)))
        return set_whole(field, whole, &out->integer, err);
    if (classes)
        return fail(err, EBADMSG, "\"%.*s\", which is none of the %zu classes", shown_bytes(text),
                    text.at, classes->names.count);
    return fail(err, EBADMSG, "not a whole number, but \"%.*s\"%s", shown_bytes(text), text.at,
                numeral || !text.length ? "" : "; to number names, list them in \"classes\"");
}

int labels_to_number(const struct field_config *field, struct value *value, struct error *err)
{
    if (value->form.type == ELEMENT_BYTES)
        return from_text(field, text_of(value), &value->number, err);
    if (value_count(value) != 1)
        return fail(err, EBADMSG, "not one number, but %zu; take it as npy or multi_hot",
                    value_count(value));
    return from_element(field, value, 0, &value->number, err);
}

int labels_to_list(const struct field_config *field, struct value *value, struct arena *arena,
                   struct error *err)
{
    enum element_type type = field->kind == FIELD_INT ? ELEMENT_INT64 : ELEMENT_FLOAT32;
    size_t count = 0, most = value_count(value), each = element_traits[type].bytes;
    uint8_t *labels = arena_allocate(arena, most * each);
    if (!labels)
        return fail_memory(err);
    bool named = value->form.type == ELEMENT_BYTES;
    struct name_list names = named ? name_list_of(text_of(value), '\n') : (struct name_list){ 0 };
    for (struct span_of_text name; named ? name_list_next(&names, &name) : count < most; count++) {
        union number number;
        TRY(named ? from_text(field, name, &number, err)
                  : from_element(field, value, count, &number, err));
        memcpy(labels + count * each, &number, each);
    }
    *value = value_of_numbers(labels, type, count);
    return 0;
}

/* A list with a share for each class, as opposed to a list of classes, in which none comes twice.
 * Only [0, 1] and [1, 0] of two classes could be either, and then the type decides. */
static bool is_spread_out(const struct value *value, size_t classes)
{
    size_t ones = 0, zeros = 0, count = value_count(value);
    for (size_t i = 0; i < count; i++) {
        double share = value_real_at(value, i);
        if (!(share >= 0 && share <= 1))
            return false;
        ones += share == 1;
        zeros += share == 0;
    }
    if (count != classes)
        return count > 2;
    if (classes == 2 && ones == 1 && zeros == 1)
        return element_is_real(value->form.type) || value->form.type == ELEMENT_BOOL;
    return classes > 1 || !zeros;
}

static int mark_names(const struct field_config *field, const struct value *value, float *row,
                      struct error *err)
{
    struct span_of_text text = text_of(value), name;
    char separator = *field->separator;
    if (value->is_list || (!separator && class_names_find(field->classes, text) >= 0))
        separator = '\n';
    else if (!separator)
        separator = name_list_separator(text);
    size_t place = 0;
    for (struct name_list names = name_list_of(text, separator); name_list_next(&names, &name);) {
        union number number;
        double share;
        if (field->classes->lists_are_shares && place < field->classes->names.count &&
            numeral_parse(name, &number.integer, &share)) {
            row[place++] = (float)share;
            continue;
        }
        TRY(from_text(field, name, &number, err));
        row[number.integer] = 1;
    }
    return 0;
}

int labels_to_multi_hot(const struct field_config *field, struct value *value, struct arena *arena,
                        struct error *err)
{
    ASSERT(field->is_label && field->classes);
    size_t classes = field->classes->names.count;
    float *row = arena_allocate(arena, classes * sizeof *row);
    if (!row)
        return fail_memory(err);
    memset(row, 0, classes * sizeof *row);
    if (value->form.type == ELEMENT_BYTES) {
        TRY(mark_names(field, value, row, err));
    } else if (is_spread_out(value, classes)) {
        if (value_count(value) != classes)
            return fail(err, EBADMSG, "a list of %zu values from 0 to 1, but there are %zu classes",
                        value_count(value), classes);
        value_write_as(value, ELEMENT_FLOAT32, row);
    } else {
        for (size_t i = 0; i < value_count(value); i++) {
            union number number;
            TRY(from_element(field, value, i, &number, err));
            row[number.integer] = 1;
        }
    }
    *value = value_of_numbers(row, ELEMENT_FLOAT32, classes);
    return 0;
}
