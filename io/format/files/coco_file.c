#include "io/format/files/coco_file.h"

#include <math.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/map.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/files/json_scan.h"
#include "io/sample/labels.h"

#define MAX_ANNOTATION_BYTES (16384 * MIB)
#define NO_CLASS "N/A"
enum { MAX_CLASSES = 100000, KEY_BYTES = 16 };

/* The file's lists may come in any order, so boxes find their images afterwards. */
struct reading {
    struct json_scan scan;
    struct source *source;
    struct coco_file *coco;
    struct annotation {
        uint64_t image; /* a hash of its id, and then its place */
        double box[4], label;
        int64_t image_number; /* its id, if that is a whole number */
    } * all;
    size_t count, capacity;
    bool names_classes;
};

#define NO_NUMBER INT64_MIN
#define NO_IMAGE UINT64_MAX

/* 1, 1.0 and "001" are one id, where no image has the very text. */
static int64_t number_of(const char *id)
{
    int64_t whole;
    double real;
    return numeral_parse(span_trimmed(id, strlen(id)), &whole, &real) == WHOLE_NUMERAL ? whole
                                                                                       : NO_NUMBER;
}

static uint32_t side_of(double number)
{
    return number >= 1 && number < UINT32_MAX ? (uint32_t)number : 0;
}

static int read_image(struct reading *reading, struct error *err)
{
    struct coco_file *coco = reading->coco;
    AUTO_FREE char *id = NULL, *name = NULL, *url = NULL;
    uint32_t size[2] = { 0 };
    for (char key[KEY_BYTES]; json_scan_member(&reading->scan, key, sizeof key);) {
        char **wanted = !strcmp(key, "id")          ? &id
                        : !strcmp(key, "file_name") ? &name
                        : !strcmp(key, "coco_url")  ? &url
                                                    : NULL;
        if (wanted && !*wanted)
            *wanted = json_scan_text(&reading->scan);
        else if (!strcmp(key, "height") || !strcmp(key, "width"))
            size[*key == 'w'] = side_of(json_scan_number(&reading->scan));
        else
            json_scan_skip(&reading->scan);
    }
    if (!id || (!name && !url))
        return fail(err, EBADMSG, "image number %zu lacks its id or file_name", coco->names.count);
    for (char *at = name; at && (at = strchr(at, '\\'));)
        *at = '/'; /* written on Windows */
    if (!ARRAY_RESERVE(coco->sizes, coco->size_capacity, coco->ids.count + 1))
        return fail_memory(err);
    memcpy(coco->sizes[coco->ids.count], size, sizeof size);
    bool added =
        strings_add(&coco->ids, id) && strings_add(&coco->names, name ? name : text_base_name(url));
    return added ? 0 : fail_memory(err);
}

static int read_annotation(struct reading *reading, struct error *err)
{
    struct json_scan *scan = &reading->scan;
    struct annotation annotation = { .label = NAN };
    AUTO_FREE char *image = NULL;
    size_t sides = 0;
    bool crowd = false;
    for (char key[KEY_BYTES]; json_scan_member(scan, key, sizeof key);) {
        if (!strcmp(key, "image_id") && !image)
            image = json_scan_text(scan);
        else if (!strcmp(key, "category_id"))
            annotation.label = json_scan_number(scan);
        else if (!strcmp(key, "iscrowd"))
            crowd = json_scan_number(scan) > 0;
        else if (strcmp(key, "bbox") != 0)
            json_scan_skip(scan);
        else if (json_scan_enter(scan, '['))
            while (json_scan_element(scan))
                annotation.box[sides++ % 4] = json_scan_number(scan);
    }
    if (crowd || !sides) {
        reading->coco->boxless_annotations += !sides;
        notices_add(&reading->source->notices,
                    crowd ? "annotations of crowds are left out"
                          : "annotations with no bbox are left out",
                    1, "one of image %s", image ? image : "?");
        return 0;
    }
    if (!image || sides != 4 || !(fabs(annotation.label) < 0x1p53) ||
        annotation.label != floor(annotation.label))
        return fail(err, EBADMSG,
                    "an annotation of image %s lacks its image_id, a whole number as its "
                    "category_id, or a bbox of four numbers",
                    image ? image : "?");
    if (!ARRAY_RESERVE(reading->all, reading->capacity, reading->count + 1))
        return fail_memory(err);
    annotation.image = random_key_text(0, image);
    annotation.image_number = number_of(image);
    reading->all[reading->count++] = annotation;
    return 0;
}

/* Names stand at their ids, with torchvision's "N/A" between. */
static int read_category(struct reading *reading, struct error *err)
{
    struct strings *classes = &reading->source->classes;
    AUTO_FREE char *name = NULL;
    double id = NAN;
    for (char key[KEY_BYTES]; json_scan_member(&reading->scan, key, sizeof key);) {
        if (!strcmp(key, "id"))
            id = json_scan_number(&reading->scan);
        else if (!strcmp(key, "name") && !name)
            name = json_scan_text(&reading->scan);
        else
            json_scan_skip(&reading->scan);
    }
    if (!reading->names_classes || !name || !(id >= 0 && id < MAX_CLASSES))
        return 0;
    if (!text_is_utf8((const uint8_t *)name, strlen(name)))
        notices_add(
            &reading->source->notices,
            "class names are garbled, since the annotation file is not UTF-8; save it as UTF-8", 1,
            "%s", name);
    while (classes->count <= (size_t)id)
        if (!strings_add(classes, NO_CLASS))
            return fail_memory(err);
    free(classes->items[(size_t)id]);
    classes->items[(size_t)id] = name;
    name = NULL;
    return 0;
}

static int read_lists(struct reading *reading, struct error *err)
{
    struct json_scan *scan = &reading->scan;
    char key[KEY_BYTES];
    scan->at += strspn(scan->at, " \t\r\n");
    scan->damaged = *scan->at != '{' && *scan->at != '[';
    for (bool object = json_scan_enter(scan, '{');
         object && json_scan_member(scan, key, sizeof key);) {
        int (*read)(struct reading *, struct error *) = !strcmp(key, "images") ? read_image
                                                        : !strcmp(key, "annotations")
                                                            ? read_annotation
                                                        : !strcmp(key, "categories") ? read_category
                                                                                     : NULL;
        if (!read)
            json_scan_skip(scan);
        for (bool list = read && json_scan_enter(scan, '['); list && json_scan_element(scan);)
            if (json_scan_enter(scan, '{'))
                TRY(read(reading, err));
    }
    if (!reading->coco->names.count)
        return fail(err, EBADMSG,
                    "not a COCO file: it lists no \"images\"; if it is a list of rows, set "
                    "\"format\" to \"table\"");
    scan->at += scan->damaged ? 0 : strspn(scan->at, " \t\r\n");
    /* Two files that were joined would lose the second. */
    scan->damaged |= *scan->at == '{';
    return 0;
}

/* Images by the hash of their id, and by its number. */
struct places {
    struct map by_text, by_number;
};

static int place_images(const struct coco_file *coco, struct places *places, struct error *err)
{
    for (size_t i = 0; i < coco->ids.count; i++) {
        uint64_t key = random_key_text(0, coco->ids.items[i]);
        int64_t number = number_of(coco->ids.items[i]);
        if (map_get(&places->by_text, key))
            return fail(err, EBADMSG, "two images have the id %s", coco->ids.items[i]);
        if (!map_put(&places->by_text, key, &coco->first_box[i]) ||
            (number != NO_NUMBER && !map_get(&places->by_number, (uint64_t)number) &&
             !map_put(&places->by_number, (uint64_t)number, &coco->first_box[i])))
            return fail_memory(err);
    }
    return 0;
}

/* A subset of the images often keeps all the annotations, but then some still match. */
static int find_images_of_boxes(struct reading *reading, const struct places *places,
                                struct error *err)
{
    struct coco_file *coco = reading->coco;
    size_t matched = 0;
    for (size_t i = 0; i < reading->count; i++) {
        struct annotation *annotation = &reading->all[i];
        size_t *count = map_get(&places->by_text, annotation->image);
        count = count ? count : map_get(&places->by_number, (uint64_t)annotation->image_number);
        annotation->image = count ? (uint64_t)(count - coco->first_box) : NO_IMAGE;
        if (count)
            ++*count;
        else
            notices_add(&reading->source->notices,
                        "annotations whose image_id is no image's id are left out", 1,
                        "the one with bbox [%g, %g, %g, %g]", annotation->box[0],
                        annotation->box[1], annotation->box[2], annotation->box[3]);
        matched += count != NULL;
    }
    if (reading->count && !matched)
        return fail(err, EBADMSG, "no annotation's image_id is the id of an image, such as %s",
                    coco->ids.items[0]);
    return 0;
}

static void check_box(const struct reading *reading, const struct annotation *annotation)
{
    const double *box = annotation->box;
    const uint32_t *size = reading->coco->sizes[annotation->image];
    const struct strings *classes = &reading->source->classes;
    const char *cause = NULL;
    if (!(box[2] > 0 && box[3] > 0) || box[0] + box[2] <= 0 || box[1] + box[3] <= 0 ||
        (size[1] && box[0] >= size[1]) || (size[0] && box[1] >= size[0]))
        cause = "boxes with no area within their image are left out";
    else if (box[0] + box[2] <= 1.5 && box[1] + box[3] <= 1.5 && box[2] < 1)
        cause =
            "boxes lie within the first pixel; COCO's are in pixels, not in fractions of the image";
    else if (classes->count &&
             (!(annotation->label >= 0 && annotation->label < (double)classes->count) ||
              !strcmp(classes->items[(size_t)annotation->label], NO_CLASS)))
        cause = "boxes have a category_id that no class has";
    if (cause)
        notices_add(&reading->source->notices, cause, 1, "[%g, %g, %g, %g] of category %g in %s",
                    box[0], box[1], box[2], box[3], annotation->label,
                    reading->coco->names.items[annotation->image]);
}

static int sort_boxes(struct reading *reading, struct error *err)
{
    struct source *source = reading->source;
    struct coco_file *coco = reading->coco;
    struct places places = { 0 };
    coco->first_box = calloc(coco->ids.count + 1, sizeof *coco->first_box);
    coco->boxes = calloc(reading->count + 1, sizeof *coco->boxes);
    coco->labels = calloc(reading->count + 1, sizeof *coco->labels);
    int result = coco->first_box && coco->boxes && coco->labels ? place_images(coco, &places, err)
                                                                : fail_memory(err);
    if (result == 0)
        result = find_images_of_boxes(reading, &places, err);
    map_free(&places.by_text);
    map_free(&places.by_number);
    TRY(result);
    for (size_t i = 1; i <= coco->ids.count; i++)
        coco->first_box[i] += coco->first_box[i - 1];
    for (size_t i = reading->count; i--;) {
        const struct annotation *annotation = &reading->all[i];
        if (annotation->image == NO_IMAGE)
            continue;
        check_box(reading, annotation);
        size_t place = --coco->first_box[annotation->image];
        memcpy(coco->boxes[place], annotation->box, sizeof annotation->box);
        coco->labels[place] = (int64_t)annotation->label;
        /* Saved loader states hold the fingerprint, so how it is made can never change. */
        for (size_t at = 0; at < offsetof(struct annotation, image_number); at += 8)
            source->fingerprint =
                random_key(source->fingerprint, load_u64((const uint8_t *)annotation + at));
    }
    return 0;
}

static int read_text(struct reading *reading, const char *text, size_t length, struct error *err)
{
    size_t line = 1;
    if (memchr(text, 0, MIN(length, (size_t)4)))
        return fail(err, EBADMSG, "not UTF-8 text, but perhaps UTF-16; save it as UTF-8");
    reading->scan.at = (const char *)value_without_mark(value_of_bytes(text, length)).bytes;
    int result = read_lists(reading, err);
    if (!reading->scan.damaged)
        return result < 0 ? result : sort_boxes(reading, err);
    for (const char *at = text; at < reading->scan.at; at++)
        line += *at == '\n';
    return fail(err, EBADMSG, "not valid JSON, or cut short, at line %zu (byte %td)", line,
                reading->scan.at - text);
}

int coco_file_read(struct coco_file *coco, struct source *source, int fd, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    TRY(file_read_all(fd, MAX_ANNOTATION_BYTES, &text, &length, err));
    struct reading reading = { .source = source,
                               .coco = coco,
                               .names_classes = !source->classes.count };
    int result = read_text(&reading, text, length, err);
    free(reading.all);
    return result;
}

void coco_file_free(struct coco_file *coco)
{
    strings_free(&coco->ids);
    strings_free(&coco->names);
    free(coco->sizes);
    free(coco->first_box);
    free(coco->boxes);
    free(coco->labels);
}
