#include "io/source/fields.h"

#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "io/format/columns.h"
#include "io/format/folder.h"
#include "io/source/walk.h"

/* A stream's first bytes are all that it should have to wait for. */
enum { TOUR = 48, SHARD_ORDER_TOUR = 8, FIRST_SAMPLES = 16, COMMON_VOTES = 8, MAX_NAMES = 256 };

static size_t place_of(const struct strings *names, const char *name)
{
    size_t at = 0;
    while (at < names->count && strcasecmp(names->items[at], name) != 0)
        at++;
    return at;
}

static int add_votes(struct sample *sample, unsigned weight, struct strings *seen, unsigned *votes,
                     struct error *err)
{
    AUTO_STRINGS struct strings names = { 0 };
    if (!sample_list_names(sample, &names))
        return fail_memory(err);
    for (size_t i = 0; i < names.count && seen->count < MAX_NAMES; i++) {
        size_t at = place_of(seen, names.items[i]);
        if (at == seen->count && !strings_add(seen, names.items[i]))
            return fail_memory(err);
        votes[at] += weight;
    }
    return 0;
}

int fields_usual_names(const struct source *source, struct strings *names, struct error *err)
{
    AUTO_STRINGS struct strings seen = { 0 };
    unsigned votes[MAX_NAMES] = { 0 };
    struct walk walk = { .source = source,
                         .tour = source->in_shard_order ? SHARD_ORDER_TOUR : TOUR };
    struct record *record;
    int result;
    while ((result = walk_next(&walk, &record, err)) > 0) {
        struct sample sample;
        result = sample_open(&sample, source, record_raw(record), err);
        if (result == 0)
            result = add_votes(&sample, walk.count <= FIRST_SAMPLES ? COMMON_VOTES : 1, &seen,
                               votes, err);
        sample_release(&sample);
        record_release(&record);
        if (result < 0 && result != -EBADMSG)
            break;
    }
    walk_end(&walk);
    for (size_t i = 0; result == 0 && i < seen.count; i++)
        if (votes[i] >= COMMON_VOTES && !strings_add(names, seen.items[i]))
            return fail_memory(err);
    return result;
}

static bool has_any(const struct strings *names, const char *list)
{
    char name[NAME_BYTES], zipped[NAME_BYTES + 4];
    while (names_next(&list, name)) {
        snprintf(zipped, sizeof zipped, "%s.gz", name);
        if (place_of(names, name) < names->count || place_of(names, zipped) < names->count)
            return true;
    }
    return false;
}

/* The first of these lists that the samples have something of, or null. */
static const char *first_present(const struct strings *names, const char *const *lists)
{
    while (*lists && !has_any(names, *lists))
        lists++;
    return *lists;
}

static const char *usual_image(const struct strings *names)
{
    static const char *const lists[] = { IMAGE_EXTENSIONS,
                                         "image/encoded",
                                         "image",
                                         "image_raw",
                                         "tif;tiff;bmp;ppm;pgm;pbm;gif",
                                         NULL };
    const char *from = first_present(names, lists);
    for (size_t i = 0; !from && i < names->count; i++)
        from = folder_is_image_name(names->items[i]) ? names->items[i] : NULL;
    return from;
}

static const char *usual_label(const struct source *source, const struct strings *names)
{
    static const char *const members[] = { "cls", "cls;cls2;index;inx;id", NULL };
    return first_present(names, source->row->label_names ? source->row->label_names : members);
}

static const char *usual_text(const struct strings *names)
{
    return first_present(names, (const char *const[]){ "txt", "text", NULL });
}

static const struct box_convention {
    const char *sign, *boxes, *labels;
} box_conventions[] = {
    { "bbox", "bbox", "category_id" },
    { "json.boxes", "json.boxes", "json.labels" },
    { "objects/bbox", "objects/bbox", "objects/label" },
    /* The Object Detection API's images without boxes have only the second of these. */
    { "image/object/bbox/xmin;image/source_id", "image/object/bbox", "image/object/class/label" },
};

static const struct box_convention *usual_boxes(const struct strings *names)
{
    for (size_t i = 0; i < COUNT_OF(box_conventions); i++)
        if (has_any(names, box_conventions[i].sign))
            return &box_conventions[i];
    return NULL;
}

static int infer(const struct source *source, const struct strings *names,
                 struct stream_config *config, struct error *err)
{
    const char *image = usual_image(names), *label = usual_label(source, names),
               *text = usual_text(names);
    const struct box_convention *boxes = image && !label ? usual_boxes(names) : NULL;
    if (image)
        stream_config_add_field(config, "image", FIELD_IMAGE,
                                source->files_per_sample ? IMAGE_EXTENSIONS : image);
    if (boxes)
        stream_config_add_field(config, "boxes", FIELD_BOXES, boxes->boxes);
    if (boxes && (source->row->omits_empty_lists || has_any(names, boxes->labels)))
        stream_config_add_field(config, "labels", FIELD_INT, boxes->labels);
    if (label)
        stream_config_add_field(config, "label", FIELD_INT, label);
    else if (text && !boxes)
        stream_config_add_field(config, "text", FIELD_TEXT, text);
    if (config->field_count)
        return 0;
    char found[600];
    names_join(names, found, sizeof found);
    if (!names->count)
        return fail(err, ENOENT, "%s: the source is empty, or its first samples are damaged",
                    source->set.paths.items[0]);
    return fail(err, EINVAL,
                "%s: the first samples have no image, label or text, only: %s; say what to take in "
                "\"fields\"",
                source->set.paths.items[0], found);
}

/* A field that leaves `from` out gets WebDataset's usual name, which other formats lack. */
static void adapt_from(const struct source *source, const struct strings *names,
                       struct field_config *field)
{
    const struct box_convention *boxes = usual_boxes(names);
    const char *from = NULL;
    if (field->kind == FIELD_BOXES && !strcmp(field->from, "json.boxes"))
        from = boxes ? boxes->boxes : NULL;
    else if (!source->row->label_names || has_any(names, field->from))
        return;
    else if (!strcmp(field->from, IMAGE_EXTENSIONS))
        from = usual_image(names);
    else if (!strcmp(field->from, "cls") || !strcmp(field->from, "txt"))
        from = *field->from == 'c' ? usual_label(source, names) : usual_text(names);
    if (from)
        snprintf(field->from, sizeof field->from, "%s", from);
}

static const struct field_config *first_of_kind(const struct stream_config *config,
                                                enum field_kind kind)
{
    for (unsigned i = 0; i < config->field_count; i++)
        if (config->fields[i].kind == kind && (kind != FIELD_IMAGE || !*config->fields[i].of))
            return &config->fields[i];
    return NULL;
}

static bool is_for_each_box(const char *from, const struct field_config *boxes)
{
    return !strcmp(from, boxes->from) || !strcmp(from, "category_id") || !strcmp(from, "labels") ||
           !strcmp(from, "json.labels") || text_begins(from, "objects/") ||
           text_begins(from, "objects.") || text_begins(from, "image/object/");
}

static int tie(struct stream_config *config, struct field_config *field, struct error *err)
{
    bool number = field->kind == FIELD_INT || field->kind == FIELD_FLOAT;
    enum field_kind wanted = number ? FIELD_BOXES : FIELD_IMAGE;
    const struct field_config *first = first_of_kind(config, wanted);
    bool paired = field->kind == FIELD_MASK || (field->kind == FIELD_IMAGE && *field->of);
    if (!number && !paired && field->kind != FIELD_BOXES)
        return 0;
    if (!*field->of && first && (!number || is_for_each_box(field->from, first)))
        memcpy(field->of, first->name, sizeof field->of);
    int other = stream_config_field(config, field->of);
    if (!number && other >= 0 && config->fields[other].kind == wanted && *config->fields[other].of)
        return fail(err, EINVAL,
                    "fields.%s.of: \"%s\" follows an image itself; name one that doesn't",
                    field->name, field->of);
    if ((number && !*field->of) || (other >= 0 && config->fields[other].kind == wanted))
        return 0;
    return fail(err, EINVAL, "fields.%s.of: want the name of a field that is taken as %s",
                field->name, field_kind_names[wanted]);
}

static int choose_by_names(const struct source *source, struct stream_config *config,
                           struct error *err)
{
    AUTO_STRINGS struct strings names = { 0 };
    if (!config->field_count || !source->row->has_default_names)
        TRY(fields_usual_names(source, &names, err));
    if (!config->field_count)
        TRY(infer(source, &names, config, err));
    for (unsigned i = 0; i < config->field_count; i++)
        adapt_from(source, &names, &config->fields[i]);
    return 0;
}

static bool takes_classes(const struct field_config *field)
{
    return field->kind == FIELD_INT || field->kind == FIELD_MULTI_HOT;
}

/* Other whole numbers, such as an id or a width, mustn't be held to the number of classes. */
static int give_classes(struct source *source, struct stream_config *config, struct error *err)
{
    int only = -1, count = 0;
    for (unsigned i = 0; i < config->field_count; i++) {
        struct field_config *field = &config->fields[i];
        if (!takes_classes(field))
            continue;
        bool usual =
            column_is_named_like_labels(field->name) || column_is_named_like_labels(field->from);
        /* A format that holds all boxes has checked their labels. */
        field->is_label |=
            field->kind == FIELD_MULTI_HOT || (usual && !(*field->of && source->row->holds));
        if (!field->classes && source->classes.count &&
            !source_name_classes(source, field, &source->classes))
            return fail_memory(err);
        if (field->kind == FIELD_MULTI_HOT && !field->classes)
            return fail(
                err, EINVAL,
                "fields.%s: multi_hot needs the names of all classes; list them in \"classes\"",
                field->name);
        if (field->kind == FIELD_INT && !*field->of) {
            only = count++ ? -1 : (int)i;
            source->label_field = source->label_field < 0 && usual ? (int)i : source->label_field;
        }
    }
    source->label_field = source->label_field < 0 ? only : source->label_field;
    return 0;
}

int fields_complete(struct source *source, struct stream_config *config, struct error *err)
{
    if (!source->row->chooses_fields)
        TRY(choose_by_names(source, config, err));
    for (unsigned i = 0; i < config->field_count; i++)
        TRY(tie(config, &config->fields[i], err));
    return give_classes(source, config, err);
}
