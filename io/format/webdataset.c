#include "io/format/webdataset.h"

#include <strings.h>

#include "base/text.h"
#include "io/format/members.h"
#include "io/format/pack_note.h"
#include "io/format/tar_samples.h"
#include "io/sample/json_value.h"

#define MAX_UNPACKED_BYTES (256 * MIB)

_Static_assert((int)SAMPLE_KEY_BYTES >= TAR_NAME_BYTES, "a key is part of a name");

static const char json_prefix[] = "json.";

static int open_sample(struct sample *sample, struct error *err)
{
    struct window window = window_on_memory(sample->raw.bytes, sample->raw.length);
    struct tar_member member;
    uint32_t signature = 0;
    for (member.end = 0; tar_next(&window, &member, err) > 0;) {
        const char *extension = member_split_name(member.name);
        if (!extension)
            continue;
        signature = member_sign(signature, member.name, extension, member.size);
        memcpy(sample->key, member.name, (size_t)(extension - member.name));
        if (sample->member_count == MAX_MEMBERS || strlen(extension) >= EXTENSION_BYTES)
            continue;
        struct member *found = &sample->members[sample->member_count++];
        memcpy(found->extension, extension, strlen(extension) + 1);
        found->bytes = sample->raw.bytes + member.data_offset;
        found->length = member.size;
    }
    return source_check_signature(sample, member.end == window.size ? signature : ~signature, err);
}

static int unzip(struct sample *sample, const struct member *member, struct value *value,
                 struct error *err)
{
    AUTO_FREE uint8_t *bytes = NULL;
    size_t length;
    if (inflate_all(member->bytes, member->length, MAX_UNPACKED_BYTES, &bytes, &length, err) < 0)
        return fail(err, err->code, "its %s member: %s", member->extension, err->message);
    void *kept = arena_allocate(&sample->arena, length);
    if (!kept)
        return fail_memory(err);
    *value = value_of_bytes(memcpy(kept, bytes, length), length);
    return 1;
}

/* A member that ends in .gz is unpacked, and answers to its name with and without that. */
static int find_member(struct sample *sample, const char *name, struct value *value,
                       struct error *err)
{
    size_t length = strlen(name);
    for (const struct member *member = sample->members;
         member < sample->members + sample->member_count; member++) {
        const char *rest =
            strncasecmp(member->extension, name, length) ? NULL : member->extension + length;
        if (!rest || (*rest && strcmp(rest, ".gz") != 0))
            continue;
        *value = value_of_bytes(member->bytes, member->length);
        return text_ends(member->extension, ".gz") ? unzip(sample, member, value, err) : 1;
    }
    return 0;
}

/* Returns 0 if there is no json member. */
static int load_json(struct sample *sample, struct error *err)
{
    struct value text;
    int found = sample->json ? 1 : find_member(sample, "json", &text, err);
    if (sample->json || found <= 0)
        return found;
    if (json_value_parse(text, &sample->json, err) < 0)
        return fail(err, err->code, "its json member is %s", err->message);
    return 1;
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    if (!strcmp(name, KEY_NAME)) {
        *value = value_of_text(sample->key);
        return 1;
    }
    int found = find_member(sample, name, value, err);
    if (found || !text_begins(name, json_prefix))
        return found;
    TRY(load_json(sample, err));
    const json_t *json = json_value_at(sample->json, name + strlen(json_prefix));
    if (json)
        TRY(json_value_take(json, field, value, &sample->arena, err));
    return json != NULL;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    struct error err;
    const char *key;
    json_t *value;
    for (unsigned i = 0; i < sample->member_count; i++)
        if (!strings_add(names, sample->members[i].extension))
            return false;
    load_json(sample, &err);
    json_object_foreach (sample->json, key, value)
        if (!strings_take(names, text_format("%s%s", json_prefix, key)))
            return false;
    return true;
}

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    (void)path;
    return length >= TAR_BLOCK && tar_is_header(start) ? SURELY_LIKE : UNLIKE;
}

static bool is_named_like(const char *name)
{
    return text_ends(name, ".tar") || text_ends(name, ".tar.gz") || text_ends(name, ".tgz") ||
           text_ends(name, ".tar.zst");
}

/* Shards carry numbers only. The setting names them, or else the note that packing left. */
static int find_classes(struct source *source, struct stream_config *config,
                        const struct index_options *options, struct error *err)
{
    (void)config, (void)options;
    return source->classes.count ? 0 : pack_note_read(source, err);
}

const struct format webdataset_format = {
    .id = FORMAT_WEBDATASET,
    .sniff = sniff,
    .is_named_like = is_named_like,
    .found_in_folders = true,
    .index = find_classes,
    .scan = tar_samples_scan,
    .locate = source_locate_entry,
    .split = &tar_samples_split,
    .sample = { open_sample, find, list_names, NULL },
    .has_default_names = true,
};
