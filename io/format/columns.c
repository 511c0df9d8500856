#include "io/format/columns.h"

#include <stdio.h>
#include <strings.h>

#include "base/text.h"
#include "io/sample/sample.h"

enum { NONE = -1, SEVERAL = -2 };
#define TYPE(type) (1U << COLUMN_##type)
#define LABEL_TYPES (TYPE(TEXT) | TYPE(INTEGER) | TYPE(REAL) | TYPE(NUMBERS) | TYPE(NAMES))

/* Names are compared without case, spaces, hyphens and underscores. */
static const char image_names[] =
    " image img filename file filepath path imagepath imgpath imagefile imagename imageid imageurl "
    "url jpg png webp picture photo pixelvalues ";
/* These say where a row belongs, and not what it shows. */
static const char id_names[] = " id index idx split fold kfold set subset usage ";
static const char mask_names[] = " mask maskpath annotation segmentation seg ";
static const char plain_label_names[] = " label labels ";
static const char label_names[] =
    " cls class classes classid classname classlabel classidx classindex labelid labelname "
    "category categories categoryid target targets y finelabel ";
static const char tag_names[] = " tags findinglabels ";
static const char text_names[] = " text caption txt sentence content prompt title ";
static const char token_names[] = " inputids tokens ";

struct columns {
    const struct table_column *all;
    size_t count;
    int image, mask; /* those that are taken already */
};

static bool is_among(const char *names, const char *name)
{
    char plain[NAME_BYTES + 2] = " ", *next = plain + 1;
    for (; *name && next < plain + NAME_BYTES; name++)
        if (!strchr(" _-", *name))
            *next++ = (char)(*name >= 'A' && *name <= 'Z' ? *name + 'a' - 'A' : *name);
    *next = ' ';
    return strstr(names, plain);
}

bool column_is_named_like_labels(const char *name)
{
    char first[NAME_BYTES];
    if (!names_next(&name, first))
        return false;
    const char *last = text_base_name(first), *dot = strrchr(last, '.');
    last = dot ? dot + 1 : last;
    return is_among(plain_label_names, last) || is_among(label_names, last);
}

int columns_find(const struct table_column *columns, size_t count, const char *name)
{
    int alike = NONE;
    for (size_t i = 0; i < count; i++) {
        if (!strcmp(columns[i].name, name))
            return (int)i;
        if (!strcasecmp(columns[i].name, name))
            alike = alike == NONE ? (int)i : SEVERAL;
    }
    return MAX(alike, NONE);
}

/* The one free column of those types and, unless that is null, names. */
static int only(const struct columns *columns, unsigned types, const char *names, bool with_classes)
{
    int found = NONE;
    for (int i = 0; i < (int)columns->count; i++) {
        const struct table_column *column = &columns->all[i];
        if (i != columns->image && i != columns->mask && (types >> column->type & 1) &&
            (!names || is_among(names, column->name)) && (!with_classes || column->has_classes))
            found = found == NONE ? i : SEVERAL;
    }
    return found;
}

static int usual_image(const struct columns *columns)
{
    int found = only(columns, TYPE(IMAGE), NULL, false);
    if (found == SEVERAL) {
        int plain = only(columns, TYPE(IMAGE), " image ", false);
        found = plain >= 0 ? plain : only(columns, TYPE(IMAGE), image_names, false);
        return found >= 0 ? found : SEVERAL;
    }
    return found != NONE ? found : only(columns, TYPE(BYTES), image_names, false);
}

static int usual_mask(const struct columns *columns)
{
    int found = only(columns, TYPE(IMAGE), mask_names, false);
    return found != NONE ? found : only(columns, TYPE(IMAGE), plain_label_names, false);
}

static int usual_label(const struct columns *columns)
{
    int found = only(columns, LABEL_TYPES, plain_label_names, false);
    found = found != NONE ? found : only(columns, LABEL_TYPES, label_names, false);
    return found != NONE
               ? found
               : only(columns, TYPE(TEXT) | TYPE(NAMES) | TYPE(NUMBERS), tag_names, false);
}

static int usual_text(const struct columns *columns)
{
    return only(columns, TYPE(TEXT), text_names, false);
}

/* As in "id,breed", where the name says nothing but there is no other candidate. */
static int lone_label(const struct columns *columns)
{
    int found = only(columns, LABEL_TYPES, NULL, false);
    return found >= 0 && columns->all[found].has_classes &&
                   !is_among(id_names, columns->all[found].name)
               ? found
               : NONE;
}

static bool has_candidates(const struct columns *columns)
{
    int found = only(columns, LABEL_TYPES, NULL, false);
    return found == SEVERAL || (found >= 0 && !is_among(id_names, columns->all[found].name));
}

static int refuse(const struct columns *columns, const char *why, const char *example,
                  struct error *err)
{
    static const char *const types[] = {
        "other",   "images",           "bytes",         "text", "whole numbers",
        "numbers", "lists of numbers", "lists of names"
    };
    char list[500] = "";
    for (size_t i = 0; i < columns->count; i++)
        text_append(list, sizeof list, "%s\"%.60s\" (%s)", i ? ", " : "", columns->all[i].name,
                    types[columns->all[i].type]);
    return fail(err, EINVAL, "%s; its columns are %s. Say what to take in \"fields\", as in {%s}",
                why, list, example);
}

#define IMAGE_EXAMPLE "\"image\": {\"from\": COLUMN, \"as\": \"image\"}"
#define LABEL_EXAMPLE "\"label\": {\"from\": COLUMN, \"as\": \"int\"}"
#define TEXT_EXAMPLE "\"text\": {\"from\": COLUMN, \"as\": \"text\"}"

static enum field_kind kind_of_label(const struct table_column *column)
{
    if (column->type == COLUMN_NUMBERS || column->type == COLUMN_NAMES ||
        is_among(tag_names, column->name))
        return FIELD_MULTI_HOT;
    return column->type == COLUMN_REAL ? FIELD_FLOAT : FIELD_INT;
}

static int infer(struct columns *columns, struct stream_config *config, struct error *err)
{
    const struct table_column *all = columns->all;
    columns->image = usual_image(columns);
    if (columns->image == SEVERAL)
        return refuse(columns, "several columns may be the image", IMAGE_EXAMPLE ", " LABEL_EXAMPLE,
                      err);
    bool pictured = columns->image >= 0;
    columns->mask = pictured ? usual_mask(columns) : NONE;
    int tokens = pictured ? NONE : only(columns, TYPE(NUMBERS), token_names, false);
    int label =
        tokens < 0 ? usual_label(columns) : only(columns, TYPE(INTEGER), plain_label_names, false);
    int text = (pictured && label != NONE) || tokens >= 0 ? NONE : usual_text(columns);
    if (pictured && label == NONE && text == NONE && columns->mask == NONE)
        label = lone_label(columns);
    if (label == SEVERAL || text == SEVERAL || columns->mask == SEVERAL)
        return refuse(columns, "several columns may be the label or the text",
                      pictured ? IMAGE_EXAMPLE ", " LABEL_EXAMPLE : TEXT_EXAMPLE, err);
    if (label == NONE && only(columns, TYPE(OTHER), plain_label_names, false) != NONE)
        return refuse(columns,
                      "the column of labels is empty, or of another type than numbers and names",
                      pictured ? IMAGE_EXAMPLE : TEXT_EXAMPLE, err);
    if (!pictured && text < 0 && tokens < 0)
        return refuse(columns, "no column has images, or a usual name for text",
                      IMAGE_EXAMPLE ", " TEXT_EXAMPLE, err);
    if (pictured && label < 0 && text < 0 && columns->mask < 0 && has_candidates(columns))
        return refuse(columns, "no column has a usual name for a label or a caption",
                      IMAGE_EXAMPLE ", " LABEL_EXAMPLE, err);
    if (pictured)
        stream_config_add_field(config, "image", FIELD_IMAGE, all[columns->image].name);
    if (columns->mask >= 0)
        stream_config_add_field(config, "mask", FIELD_MASK, all[columns->mask].name);
    if (tokens >= 0)
        stream_config_add_field(config, "input_ids", FIELD_NPY, all[tokens].name)->ragged = true;
    if (text >= 0)
        stream_config_add_field(config, "text", FIELD_TEXT, all[text].name);
    if (label >= 0 && columns->mask < 0)
        stream_config_add_field(config, "label", kind_of_label(&all[label]), all[label].name);
    return 0;
}

/* A field that leaves `from` out has WebDataset's usual name there. */
static int find_usual(const struct columns *columns, const struct field_config *field)
{
    static const char defaults[] = " " IMAGE_EXTENSIONS " cls txt npy json.boxes png ";
    if (!is_among(defaults, field->from))
        return NONE;
    int found = columns_find(columns->all, columns->count, field->name);
    if (found >= 0)
        return found;
    if (field_is_picture(field))
        return field->kind == FIELD_IMAGE ? usual_image(columns) : usual_mask(columns);
    if (field->kind == FIELD_INT || field->kind == FIELD_MULTI_HOT)
        return usual_label(columns) == NONE ? lone_label(columns) : usual_label(columns);
    return field->kind == FIELD_TEXT ? usual_text(columns) : NONE;
}

int columns_adapt(const struct table_column *all, size_t count, struct field_config *field,
                  struct error *err)
{
    const struct columns *columns = &(struct columns){ all, count, NONE, NONE };
    char name[NAME_BYTES], why[3 * NAME_BYTES];
    int found = columns_find(columns->all, columns->count, field->from);
    for (const char *list = field->from; found < 0 && names_next(&list, name);)
        found = columns_find(columns->all, columns->count, name);
    found = found >= 0 ? found : find_usual(columns, field);
    if (found >= 0) {
        snprintf(field->from, sizeof field->from, "%s", columns->all[found].name);
        return 0;
    }
    snprintf(why, sizeof why, "fields.%s.from: there is no column \"%s\"", field->name,
             field->from);
    return refuse(columns, why, LABEL_EXAMPLE, err);
}

int columns_choose(const struct table_column *all, size_t count, struct stream_config *config,
                   struct error *err)
{
    struct columns columns = { all, count, NONE, NONE };
    if (!config->field_count)
        return infer(&columns, config, err);
    for (struct field_config *field = config->fields; field < config->fields + config->field_count;
         field++)
        if (!*field->folder && strcmp(field->from, KEY_NAME) != 0)
            TRY(columns_adapt(all, count, field, err));
    return 0;
}
