#include "io/format/coco.h"

#include <math.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/map.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/folder.h"
#include "io/format/json_scan.h"

#define MAX_ANNOTATION_BYTES (16384 * MIB)
enum { MAX_CLASSES = 100000, KEY_BYTES = 16 };

struct coco {
    char *annotations, *folder;
    struct strings ids;
    size_t *first_box; /* for each image, and one past the last */
    double (*boxes)[4];
    int64_t *labels;
};

/* The file's lists may come in any order, so boxes find their images afterwards. */
struct reading {
    struct json_scan scan;
    struct source *source;
    struct coco *coco;
    struct strings names;
    struct annotation {
        uint64_t image; /* a hash of its id, and then its place */
        double box[4], label;
    } * all;
    size_t count, capacity;
    bool names_classes;
};

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    (void)path;
    struct value text = value_without_mark(value_of_bytes(start, length));
    size_t at = 0;
    while (at < text.length && text.bytes[at] && strchr(" \t\r\n", text.bytes[at]))
        at++;
    return at < text.length && text.bytes[at] == '{' ? LIKE : UNLIKE;
}

static bool is_named_like(const char *name)
{
    return text_ends(name, ".json");
}

/* An annotation file and its image folder, in either order. */
static int list(struct source *source, const struct stream_config *config,
                const struct strings *paths, struct error *err)
{
    if (paths->count != 2 || folder_exists(paths->items[0]) == folder_exists(paths->items[1]))
        return 0;
    size_t folder = folder_exists(paths->items[1]);
    if (config->format != source->row->id && !is_named_like(paths->items[!folder]))
        return 0;
    struct coco *coco = source->state = calloc(1, sizeof *coco);
    if (!coco || !(coco->folder = strdup(paths->items[folder])))
        return fail_memory(err);
    TRY(source_add_path(source, paths->items[!folder], -1, err));
    return 1;
}

static int read_image(struct reading *reading, struct error *err)
{
    AUTO_FREE char *id = NULL, *name = NULL, *url = NULL;
    for (char key[KEY_BYTES]; json_scan_member(&reading->scan, key, sizeof key);) {
        char **wanted = !strcmp(key, "id")          ? &id
                        : !strcmp(key, "file_name") ? &name
                        : !strcmp(key, "coco_url")  ? &url
                                                    : NULL;
        if (wanted && !*wanted)
            *wanted = json_scan_text(&reading->scan);
        else
            json_scan_skip(&reading->scan);
    }
    if (!id || (!name && !url))
        return fail(err, EBADMSG, "image number %zu lacks its id or file_name",
                    reading->names.count);
    for (char *at = name; at && (at = strchr(at, '\\'));)
        *at = '/'; /* written on Windows */
    bool added = strings_add(&reading->coco->ids, id) &&
                 strings_add(&reading->names, name ? name : text_base_name(url));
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
    if (crowd || !sides)
        return 0;
    if (!image || sides != 4 || !(fabs(annotation.label) < 0x1p53))
        return fail(
            err, EBADMSG,
            "an annotation of image %s lacks its image_id, category_id or a bbox of four numbers",
            image ? image : "?");
    if (!ARRAY_RESERVE(reading->all, reading->capacity, reading->count + 1))
        return fail_memory(err);
    annotation.image = random_key_text(0, image);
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
    while (classes->count <= (size_t)id)
        if (!strings_add(classes, "N/A"))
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
    return reading->names.count ? 0 : fail(err, EBADMSG, "not a COCO file: it lists no \"images\"");
}

static int find_images_of_boxes(struct reading *reading, struct map *places, struct error *err)
{
    struct coco *coco = reading->coco;
    for (size_t i = 0; i < coco->ids.count; i++) {
        uint64_t key = random_key_text(0, coco->ids.items[i]);
        if (map_get(places, key))
            return fail(err, EBADMSG, "two images have the id %s", coco->ids.items[i]);
        if (!map_put(places, key, &coco->first_box[i]))
            return fail_memory(err);
    }
    /* A subset of the images often keeps all the annotations. */
    for (size_t i = 0; i < reading->count; i++) {
        size_t *count = map_get(places, reading->all[i].image);
        reading->all[i].image = count ? (uint64_t)(count - coco->first_box) : UINT64_MAX;
        if (count)
            ++*count;
    }
    return 0;
}

static int sort_boxes(struct reading *reading, struct error *err)
{
    struct source *source = reading->source;
    struct coco *coco = source->state;
    struct map places = { 0 };
    coco->first_box = calloc(coco->ids.count + 1, sizeof *coco->first_box);
    coco->boxes = calloc(reading->count + 1, sizeof *coco->boxes);
    coco->labels = calloc(reading->count + 1, sizeof *coco->labels);
    int result = coco->first_box && coco->boxes && coco->labels
                     ? find_images_of_boxes(reading, &places, err)
                     : fail_memory(err);
    map_free(&places);
    TRY(result);
    for (size_t i = 1; i <= coco->ids.count; i++)
        coco->first_box[i] += coco->first_box[i - 1];
    for (size_t i = reading->count; i--;) {
        const struct annotation *annotation = &reading->all[i];
        if (annotation->image == UINT64_MAX)
            continue;
        size_t place = --coco->first_box[annotation->image];
        memcpy(coco->boxes[place], annotation->box, sizeof annotation->box);
        coco->labels[place] = (int64_t)annotation->label;
        for (size_t at = 0; at < sizeof *annotation; at += 8)
            source->fingerprint =
                random_key(source->fingerprint, load_u64((const uint8_t *)annotation + at));
    }
    return 0;
}

static int read_annotations(struct reading *reading, int fd, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t length, line = 1;
    TRY(file_read_all(fd, MAX_ANNOTATION_BYTES, &text, &length, err));
    reading->scan.at = (const char *)value_without_mark(value_of_bytes(text, length)).bytes;
    int result = read_lists(reading, err);
    if (!reading->scan.damaged)
        return result < 0 ? result : sort_boxes(reading, err);
    for (const char *at = text; at < reading->scan.at; at++)
        line += *at == '\n';
    return fail(err, EBADMSG, "not valid JSON, or cut short, at line %zu (byte %td)", line,
                reading->scan.at - text);
}

static int find_folder(struct coco *coco, const char *first_image, struct error *err)
{
    /* From annotations/instances_val2017.json, the split is val2017. */
    static const struct {
        const char *path;
        bool then_split;
    } places[] = { { "../", true },     { "../images/", true }, { "", true },
                   { "images/", true }, { ".", false },         { "images", false },
                   { "data", false },   { "../images", false }, { "..", false } };
    const char *name = text_base_name(coco->annotations), *bar = strrchr(name, '_'),
               *split = bar ? bar + 1 : name;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        free(coco->folder);
        coco->folder =
            text_format("%.*s%s%.*s", (int)(name - coco->annotations), coco->annotations,
                        places[i].path, places[i].then_split ? (int)strcspn(split, ".") : 0, split);
        AUTO_FREE char *path =
            coco->folder ? text_format("%s/%s", coco->folder, first_image) : NULL;
        if (!path || access(path, F_OK) == 0)
            return path ? 0 : fail_memory(err);
    }
    return fail(err, ENOENT,
                "%s: its first image, %s, is in none of the usual folders; give \"source\" as "
                "[FILE, IMAGE_FOLDER]",
                coco->annotations, first_image);
}

static int add_images(struct source *source, const struct strings *names, struct error *err)
{
    struct coco *coco = source->state;
    uint64_t listing_hash = source->set.listing_hash;
    if (!coco->folder && names->items[0][0] != '/')
        TRY(find_folder(coco, names->items[0], err));
    strings_free(&source->set.paths);
    strings_free(&source->set.locations);
    for (size_t i = 0; i < names->count; i++) {
        const char *name = names->items[i];
        AUTO_FREE char *path =
            *name == '/' || !coco->folder ? strdup(name) : text_format("%s/%s", coco->folder, name);
        TRY(path ? source_add_path(source, path, -1, err) : fail_memory(err));
    }
    source->set.listing_hash = listing_hash;
    return 0;
}

/* Puts the images in the place of the annotation file. */
static int read_index(struct source *source, struct stream_config *config,
                      const struct index_options *options, struct error *err)
{
    (void)config, (void)options;
    if (source->set.paths.count != 1)
        return fail(
            err, EINVAL,
            "%s: a COCO source is one JSON file, and perhaps its image folder, not %zu files",
            source->set.paths.items[0], source->set.paths.count);
    struct coco *coco = source->state = source->state ? source->state : calloc(1, sizeof *coco);
    if (!coco || !(coco->annotations = strdup(source->set.paths.items[0])))
        return fail_memory(err);
    struct reading reading = { .source = source,
                               .coco = coco,
                               .names_classes = !source->classes.count };
    AUTO_CLOSE int fd = fileset_open(&source->set, coco->annotations, err);
    TRY(fd);
    int result = read_annotations(&reading, fd, err);
    if (result < 0)
        error_set(err, err->code, "%s: %s", coco->annotations, err->message);
    else
        result = add_images(source, &reading.names, err);
    strings_free(&reading.names);
    free(reading.all);
    source->files_per_sample = 1;
    return result < 0 ? result : source_count_files(source, err);
}

static void free_state(void *state)
{
    struct coco *coco = state;
    strings_free(&coco->ids);
    free(coco->annotations);
    free(coco->folder);
    free(coco->first_box);
    free(coco->boxes);
    free(coco->labels);
    free(coco);
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    (void)err;
    const struct coco *coco = sample->source->state;
    size_t first = coco->first_box[sample->raw.file],
           count = coco->first_box[sample->raw.file + 1] - first;
    if (!strcmp(name, KEY_NAME)) {
        *value = value_of_text(sample->path);
    } else if (field->kind == FIELD_IMAGE || field->kind == FIELD_BYTES) {
        *value = value_of_bytes(sample->raw.bytes, sample->raw.length);
    } else if (!strcmp(name, "bbox") || !strcmp(name, "boxes")) {
        *value = value_of_numbers(coco->boxes + first, ELEMENT_FLOAT64, 4 * count);
        value->layout = BOXES_XYWH;
    } else if (!strcmp(name, "category_id") || !strcmp(name, "labels")) {
        *value = value_of_numbers(coco->labels + first, ELEMENT_INT64, count);
    } else {
        *value = value_of_text(coco->ids.items[sample->raw.file]);
        return !strcmp(name, "image_id");
    }
    return 1;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    (void)sample;
    return strings_add(names, "image") && strings_add(names, "bbox") &&
           strings_add(names, "category_id") && strings_add(names, "image_id");
}

static bool holds(const struct source *source, const struct field_config *field)
{
    (void)source;
    return !field_is_picture(field) && field->kind != FIELD_BYTES;
}

const struct format coco_format = {
    .id = FORMAT_COCO,
    .sniff = sniff,
    .is_named_like = is_named_like,
    .list = list,
    .index = read_index,
    .locate = source_locate_files,
    .free_state = free_state,
    .sample = { NULL, find, list_names, NULL },
    .holds = holds,
    .packable = true,
};
