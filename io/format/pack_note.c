#include "io/format/pack_note.h"

#include <jansson.h>
#include <string.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/location.h"
#include "base/text.h"
#include "io/storage/storage.h"

enum { NOTE_VERSION = 1 };
#define MAX_NOTE_BYTES (64 * MIB)

static json_t *list_of(const struct strings *strings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < strings->count; i++) {
        char escaped[1024];
        text_escape(escaped, sizeof escaped, strings->items[i]);
        json_array_append_new(list, json_string(escaped));
    }
    return list;
}

int pack_note_write(const char *folder, const struct strings *shards, const struct strings *classes,
                    uint64_t samples, struct error *err)
{
    json_auto_t *note =
        json_pack("{si sI so so}", "version", NOTE_VERSION, "samples", (json_int_t)samples,
                  "shards", list_of(shards), "classes", list_of(classes));
    AUTO_FREE char *text = json_dumps(note, JSON_INDENT(1)),
                   *path = text_format("%s/" PACK_NOTE_NAME, folder);
    if (!text || !path)
        return fail_memory(err);
    TRY(file_replace(path, (struct iovec[]){ { text, strlen(text) }, { "\n", 1 } }, 2, err));
    mode_t mask = umask(0);
    umask(mask);
    return chmod(path, 0666 & ~mask) < 0 ? fail(err, errno, "%s: %m", path) : 0;
}

/* Gives a null note where there is no such file, or it isn't JSON. */
static int load(const struct fileset *set, const char *location, json_t **note, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t length;
    int found = storage_find_file(set, location, err);
    if (found <= 0)
        return found;
    AUTO_CLOSE int fd = storage_open_side(set, location, MAX_NOTE_BYTES, err);
    TRY(fd);
    if (file_read_all(fd, MAX_NOTE_BYTES, &text, &length, err) == 0)
        *note = json_loadb(text, length, 0, NULL);
    return 1;
}

int pack_note_read(struct source *source, struct error *err)
{
    AUTO_FREE char *name = fileset_name(&source->set, 0),
                   *location = fileset_beside(&source->set, PACK_NOTE_NAME),
                   *path = location ? location_redact(location) : NULL;
    if (!name || !path)
        return fail_memory(err);
    json_auto_t *note = NULL;
    json_t *value;
    size_t index;
    bool local = location_is_local(location);
    int found = local || fileset_has_one_folder(&source->set)
                    ? load(&source->set, location, &note, err)
                    : 0;
    /* Servers answer in many ways for a name that they lack. That is no fault of the shards'. */
    if (!local && found != -ENOMEM && found != -ECANCELED && !json_object_get(note, "version"))
        return 0;
    if (found <= 0)
        return found;
    if (json_integer_value(json_object_get(note, "version")) != NOTE_VERSION)
        return fail(err, EBADMSG,
                    "%s: damaged, or from a newer echod; remove it, or give \"classes\"", path);
    bool listed = false;
    json_array_foreach (json_object_get(note, "shards"), index, value)
        listed |= json_is_string(value) && !strcmp(json_string_value(value), name);
    json_array_foreach (json_object_get(note, "classes"), index, value)
        if (listed &&
            !strings_add(&source->classes, json_is_string(value) ? json_string_value(value) : ""))
            return fail_memory(err);
    return 0;
}
