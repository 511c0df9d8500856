#include "io/sample/convert.h"

#include <math.h>

#include "base/text.h"
#include "io/sample/npy.h"

static const char spaces[] = " \t\r\n";

static bool set_number(const struct field_config *field, const struct value *from, size_t index,
                       union number *out)
{
    double real = value_real_at(from, index);
    if (field->kind == FIELD_FLOAT) {
        out->real = (float)real;
        return true;
    }
    if (element_is_real(from->form.type) && !(fabs(real) < 0x1p53 && real == floor(real)))
        return false;
    int64_t integer =
        element_is_real(from->form.type) ? (int64_t)real : value_integer_at(from, index);
    return !__builtin_add_overflow(integer, field->offset, &out->integer);
}

static bool parse_number(const struct field_config *field, struct value *value)
{
    char text[64], *end;
    struct value plain = value_without_mark(*value);
    if (plain.length >= sizeof text || memchr(plain.bytes, 0, plain.length))
        return false;
    *(char *)mempcpy(text, plain.bytes, plain.length) = '\0';
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    struct value parsed = value_of_numbers(&integer, ELEMENT_INT64, 1);
    double real;
    if (errno || end[strspn(end, spaces)]) {
        real = strtod(text, &end);
        parsed = value_of_numbers(&real, ELEMENT_FLOAT64, 1);
    }
    return end > text && !end[strspn(end, spaces)] && set_number(field, &parsed, 0, &value->number);
}

static int refuse_number(const struct field_config *field, struct error *err)
{
    return fail(err, EBADMSG, "not a %snumber", field->kind == FIELD_INT ? "whole " : "");
}

static int to_number(const struct field_config *field, struct value *value, struct error *err)
{
    if (value->form.type == ELEMENT_BYTES)
        return parse_number(field, value) ? 0 : refuse_number(field, err);
    if (value_count(value) != 1)
        return fail(err, EBADMSG, "not one number, but %zu; take it as npy", value_count(value));
    return set_number(field, value, 0, &value->number) ? 0 : refuse_number(field, err);
}

/* A row is "class cx cy w h" in fractions of the image, or a class and a polygon's corners. */
static bool parse_yolo_row(const char *at, double *class, double *box)
{
    double first[6], low[2] = { INFINITY, INFINITY }, high[2] = { -INFINITY, -INFINITY };
    size_t count = 0;
    for (char *end; *(at += strspn(at, spaces)); at = end, count++) {
        double number = strtod(at, &end);
        if (end == at)
            return false;
        if (count < COUNT_OF(first))
            first[count] = number;
        if (count) {
            low[~count & 1] = MIN(low[~count & 1], number);
            high[~count & 1] = MAX(high[~count & 1], number);
        }
    }
    if (count < 5)
        return false;
    *class = first[0];
    for (size_t axis = 0; axis < 2; axis++) {
        box[axis] = count > 6 ? low[axis] : first[1 + axis] - first[3 + axis] / 2;
        box[2 + axis] = count > 6 ? high[axis] : first[1 + axis] + first[3 + axis] / 2;
    }
    return true;
}

static int parse_yolo(const struct field_config *field, struct value *value, struct arena *arena,
                      struct error *err)
{
    struct value plain = value_without_mark(*value);
    size_t each = field->kind == FIELD_BOXES ? 4 : 1, count = 0;
    char *text = arena_allocate(arena, plain.length + 1), *rest;
    /* No row is shorter than nine bytes. */
    double *numbers = arena_allocate(arena, (plain.length / 9 + 1) * each * sizeof *numbers);
    if (!text || !numbers)
        return fail_memory(err);
    *(char *)mempcpy(text, plain.bytes, plain.length) = '\0';
    for (char *row = strtok_r(text, "\r\n", &rest); row; row = strtok_r(NULL, "\r\n", &rest)) {
        double class, box[4];
        if (!row[strspn(row, spaces)])
            continue;
        if (!parse_yolo_row(row, &class, box))
            return fail(err, EBADMSG, "neither an array nor rows of \"class cx cy w h\"");
        memcpy(numbers + count, each == 4 ? box : &class, each * sizeof *numbers);
        count += each;
    }
    *value = value_of_numbers(numbers, ELEMENT_FLOAT64, count);
    value->relative = true;
    return 0;
}

static int to_labels(const struct field_config *field, struct value *value, struct arena *arena,
                     struct error *err)
{
    enum element_type type = field->kind == FIELD_INT ? ELEMENT_INT64 : ELEMENT_FLOAT32;
    size_t count = value_count(value), each = element_traits[type].bytes;
    uint8_t *labels = arena_allocate(arena, count * each);
    if (!labels)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        union number number;
        if (!set_number(field, value, i, &number))
            return fail(err, EBADMSG, "not a list of whole numbers");
        memcpy(labels + i * each, &number, each);
    }
    *value = value_of_numbers(labels, type, count);
    return 0;
}

static int to_boxes(const struct field_config *field, struct value *value, struct arena *arena,
                    struct error *err)
{
    const struct form *form = &value->form;
    size_t count = value_count(value) / 4;
    if (value_count(value) % 4 ||
        (count && form->dimensions > 1 && form->shape[form->dimensions - 1] != 4))
        return fail(err, EBADMSG, "not boxes of four numbers each, but %s", form_text(form).text);
    double *boxes = arena_allocate(arena, count * 4 * sizeof *boxes);
    if (!boxes)
        return fail_memory(err);
    enum box_layout layout = value->relative || value->layout ? value->layout : field->layout;
    for (size_t i = 0; i < 2 * count; i++) {
        size_t to = i / 2 * 4 + i % 2, from = to ^ (layout == BOXES_YXYX);
        double first = value_real_at(value, from), second = value_real_at(value, from + 2);
        if (!isfinite(first + second))
            return fail(err, EBADMSG, "not made of finite numbers");
        boxes[to] = layout == BOXES_CXCYWH ? first - second / 2 : first;
        boxes[to + 2] =
            layout == BOXES_CXCYWH || layout == BOXES_XYWH ? boxes[to] + second : second;
    }
    bool relative = value->relative || field->relative;
    *value = value_of_numbers(boxes, ELEMENT_FLOAT64, 4 * count);
    value->form = (struct form){ ELEMENT_FLOAT64, 2, { (uint32_t)count, 4 } };
    value->relative = relative;
    return 0;
}

int convert_value(const struct field_config *field, struct value *value, struct arena *arena,
                  struct error *err)
{
    bool raw = value->form.type == ELEMENT_BYTES;
    if (field->kind == FIELD_IMAGE || field->kind == FIELD_BYTES)
        return raw ? 0
                   : fail(err, EBADMSG, "not %s",
                          field->kind == FIELD_IMAGE ? "an image" : "a string");
    if (field->kind == FIELD_TEXT)
        return raw && text_is_utf8(value->bytes, value->length)
                   ? 0
                   : fail(err, EBADMSG, "not UTF-8 text");
    if (raw && (field->kind == FIELD_NPY || npy_looks_likely(value->bytes, value->length)))
        TRY(npy_parse(value, arena, err));
    else if (raw && *field->of)
        TRY(parse_yolo(field, value, arena, err));
    if (field->kind == FIELD_BOXES)
        return to_boxes(field, value, arena, err);
    if (field->kind == FIELD_NPY)
        return 0;
    return *field->of ? to_labels(field, value, arena, err) : to_number(field, value, err);
}
