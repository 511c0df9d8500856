#include "io/sample/convert.h"

#include <math.h>

#include "base/text.h"
#include "io/sample/labels.h"
#include "io/sample/npy.h"

static const char spaces[] = " \t\r\n";

/* A row is "class cx cy w h" in fractions of the image, perhaps with a score or keypoints after it,
 * or a class and a polygon's corners. */
static bool parse_yolo_row(const char *at, bool has_keypoints, double *class, double *box)
{
    double first[5], low[2] = { INFINITY, INFINITY }, high[2] = { -INFINITY, -INFINITY };
    size_t count = 0;
    for (char *end; *(at += strspn(at, spaces)); at = end, count++) {
        double number = strtod(at, &end);
        if (end == at || !strchr(spaces, *end))
            return false;
        if (count < COUNT_OF(first))
            first[count] = number;
        if (count) {
            low[~count & 1] = MIN(low[~count & 1], number);
            high[~count & 1] = MAX(high[~count & 1], number);
        }
    }
    bool polygon = count > 6 && !has_keypoints;
    if (count < 5 || (polygon && count % 2 == 0))
        return false;
    *class = first[0];
    for (size_t axis = 0; axis < 2; axis++) {
        box[axis] = polygon ? low[axis] : first[1 + axis] - first[3 + axis] / 2;
        box[2 + axis] = polygon ? high[axis] : first[1 + axis] + first[3 + axis] / 2;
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
    if (memchr(plain.bytes, 0, plain.length))
        return fail(err, EBADMSG, "neither an array nor UTF-8 text");
    *(char *)mempcpy(text, plain.bytes, plain.length) = '\0';
    for (char *row = strtok_r(text, "\r\n", &rest); row; row = strtok_r(NULL, "\r\n", &rest)) {
        double class, box[4];
        if (!row[strspn(row, spaces)])
            continue;
        if (!parse_yolo_row(row, value->layout == BOXES_CXCYWH, &class, box))
            return fail(err, EBADMSG,
                        "neither an array nor rows of \"class cx cy w h\": it has \"%.60s\"", row);
        /* A box may jut out a little, but not by the image's own size. */
        if (box[2] > 2 || box[3] > 2)
            return fail(err, EBADMSG,
                        "not in fractions of the image, as YOLO's rows are: it has \"%.60s\"", row);
        memcpy(numbers + count, each == 4 ? box : &class, each * sizeof *numbers);
        count += each;
    }
    *value = value_of_numbers(numbers, ELEMENT_FLOAT64, count);
    value->relative = true;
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
    if (field_is_picture(field) || field->kind == FIELD_BYTES)
        return raw ? 0
                   : fail(err, EBADMSG, "not %s",
                          field_is_picture(field) ? "an image" : "a string");
    if (field->kind == FIELD_TEXT) {
        if (!raw || !text_is_utf8(value->bytes, value->length))
            return fail(err, EBADMSG, "not UTF-8 text");
        *value = value_without_mark(*value);
        return 0;
    }
    if (raw && (field->kind == FIELD_NPY || npy_looks_likely(value->bytes, value->length)))
        TRY(npy_parse(value, arena, err));
    else if (raw && *field->of && !value->is_list)
        TRY(parse_yolo(field, value, arena, err));
    if (field->kind == FIELD_BOXES && value->is_list)
        return fail(err, EBADMSG, "not a list of numbers");
    if (field->kind == FIELD_MULTI_HOT)
        return labels_to_multi_hot(field, value, arena, err);
    if (field->kind == FIELD_BOXES)
        return to_boxes(field, value, arena, err);
    if (field->kind == FIELD_NPY)
        return 0;
    return *field->of ? labels_to_list(field, value, arena, err)
                      : labels_to_number(field, value, err);
}

int convert_check_size(const struct value *image, int32_t width, int32_t height, bool exif,
                       struct error *err)
{
    const uint32_t *stated = image->form.shape;
    if (!stated[0] || !stated[1] || (stated[0] == (uint32_t)height && stated[1] == (uint32_t)width))
        return 0;
    bool turned = stated[0] == (uint32_t)width && stated[1] == (uint32_t)height;
    return fail(
        err, EBADMSG, "its annotations are for an image of %ux%u, but it decodes to %dx%d; %s",
        stated[1], stated[0], width, height,
        !turned ? "use the images that were annotated, or scale the annotations"
        : exif  ? "if they ignore its EXIF orientation, give the image field \"exif\": false"
                : "if they follow its EXIF orientation, give the image field \"exif\": true");
}
