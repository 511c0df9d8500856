#include "io/sample/sample.h"

#include <inttypes.h>
#include <jansson.h>

#include "base/text.h"
#include "io/sample/convert.h"

bool names_next(const char **list, char *name)
{
    *list += strspn(*list, "; .");
    size_t length = strcspn(*list, ";"), kept = length;
    while (kept && (*list)[kept - 1] == ' ')
        kept--;
    *(char *)mempcpy(name, *list, kept) = '\0';
    *list += length;
    return length > 0;
}

void names_join(const struct strings *names, char *out, size_t out_bytes)
{
    *out = '\0';
    for (size_t i = 0; i < names->count; i++)
        text_append(out, out_bytes, "%s%s", i ? ", " : "", names->items[i]);
}

bool sample_list_names(struct sample *sample, struct strings *names)
{
    return sample->format->list_names(sample, names);
}

static int refuse_missing(struct sample *sample, const struct field_config *field,
                          struct error *err)
{
    char found[500];
    AUTO_STRINGS struct strings names = { 0 };
    if (!sample_list_names(sample, &names))
        return fail_memory(err);
    names_join(&names, found, sizeof found);
    return fail(err, EBADMSG, "field \"%s\" comes from %s, but the sample has only: %s",
                field->name, field->from, found);
}

int sample_find_field(struct sample *sample, const struct field_config *field, struct value *value,
                      struct error *err)
{
    char name[NAME_BYTES];
    int found = 0;
    for (const char *list = field->from; !found && names_next(&list, name);)
        found = sample->format->find(sample, field, name, value, err);
    TRY(found);
    /* A number that is "present with no value" is as good as absent. */
    if (found && !value->length && value->form.type != ELEMENT_BYTES && !field_is_array(field) &&
        !*field->of)
        found = 0;
    if (!found && *field->fallback)
        *value = value_of_text(field->fallback + 1);
    else if (!found && field_may_be_absent(field))
        *value = value_of_numbers("", ELEMENT_FLOAT32, 0); /* YOLO has no file for no boxes */
    else if (!found)
        return refuse_missing(sample, field, err);
    int result = convert_value(field, value, &sample->arena, err);
    if (result == -EBADMSG)
        return fail(err, EBADMSG, "field \"%s\": its %s is %s", field->name,
                    found ? name : "default", err->message);
    return result;
}

int sample_find_fields(struct sample *sample, const struct stream_config *config, struct error *err)
{
    for (unsigned i = 0; i < config->field_count; i++)
        TRY(sample_find_field(sample, &config->fields[i], &sample->values[i], err));
    for (unsigned i = 0; i < config->field_count; i++) {
        const struct field_config *field = &config->fields[i];
        if (!field_labels_boxes(field))
            continue;
        size_t labels = value_count(&sample->values[i]);
        size_t boxes = sample->values[stream_config_field(config, field->of)].form.shape[0];
        if (labels != boxes)
            return fail(err, EBADMSG, "field \"%s\" has %zu values from %s, for %zu boxes",
                        field->name, labels, field->from, boxes);
    }
    return 0;
}

int sample_keep_json(struct sample *sample, json_t *document, struct error *err)
{
    sample->json = sample->json ? sample->json : json_array();
    return json_array_append_new(sample->json, document) < 0 ? fail_memory(err) : 0;
}

void sample_release(struct sample *sample)
{
    json_decref(sample->json);
    sample->json = NULL;
    arena_free(&sample->arena);
}

int sample_blame(const struct sample *sample, struct error *err)
{
    if (!*sample->key && sample->format->unit && !sample->is_file)
        return fail(err, err->code, "%.300s: %s %" PRIu64 ": %s", sample->path,
                    sample->format->unit, sample->raw.number, err->message);
    return fail(err, err->code, "%.300s: %s%.200s%s%s", sample->path, *sample->key ? "sample " : "",
                sample->key, *sample->key ? ": " : "", err->message);
}
