#include "io/sample.h"

#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "io/folder.h"
#include "io/shards.h"

enum { MAX_MEMBERS = 64, FIRST_SAMPLES = 32, COMMON_VOTES = FIRST_SAMPLES / 4 };
static const char key_name[] = "__key__", json_prefix[] = "json.",
                  byte_order_mark[] = "\xef\xbb\xbf";

struct members {
    unsigned count;
    struct member {
        char extension[EXTENSION_BYTES];
        const uint8_t *bytes;
        size_t length;
    } all[MAX_MEMBERS];
};

struct memory_cursor {
    struct tar_cursor cursor;
    const uint8_t *bytes;
};

static const uint8_t *fetch(struct tar_cursor *cursor, uint64_t offset, size_t length,
                            struct error *err)
{
    (void)length;
    (void)err;
    return CONTAINER_OF(cursor, struct memory_cursor, cursor)->bytes + offset;
}

static int find_members(const struct source *source, uint64_t index, const uint8_t *bytes,
                        char *key, struct members *members, struct error *err)
{
    struct extent extent = source_extent(source, index);
    struct memory_cursor memory = { { fetch, extent.length, 0 }, bytes };
    struct tar_member member;
    uint32_t signature = 0;
    members->count = 0;
    while (tar_next(&memory.cursor, &member, err) > 0) {
        const char *extension = tar_split_name(member.name);
        if (!extension)
            continue;
        signature = shards_sign(signature, member.name, extension, member.size);
        memcpy(key, member.name, (size_t)(extension - member.name));
        if (members->count == MAX_MEMBERS || strlen(extension) >= EXTENSION_BYTES)
            continue;
        struct member *found = &members->all[members->count++];
        memcpy(found->extension, extension, strlen(extension) + 1);
        found->bytes = bytes + member.data_offset;
        found->length = member.size;
    }
    if (signature == extent.signature && memory.cursor.offset == extent.length)
        return 0;
    key[0] = '\0';
    return fail(err, ESTALE,
                "the shard has changed near byte %" PRIu64 " since it was indexed; create the "
                "stream again",
                extent.offset);
}

static const struct member *member_named(const struct members *members, const char *extension)
{
    for (unsigned i = 0; i < members->count; i++)
        if (!strcasecmp(members->all[i].extension, extension))
            return &members->all[i];
    return NULL;
}

/* Copies the next of the names in "a;b" and advances past it. */
static bool next_alternative(const char **list, char *name)
{
    *list += strspn(*list, "; .");
    size_t length = strcspn(*list, ";"), kept = length;
    while (kept && (*list)[kept - 1] == ' ')
        kept--;
    *(char *)mempcpy(name, *list, kept) = '\0';
    *list += length;
    return length > 0;
}

static struct value text_value(const char *text, size_t length)
{
    return (struct value){ .bytes = (const uint8_t *)text, .length = length };
}

static struct value without_mark(struct value value)
{
    const size_t mark = strlen(byte_order_mark);
    if (value.length >= mark && !memcmp(value.bytes, byte_order_mark, mark)) {
        value.bytes += mark;
        value.length -= mark;
    }
    return value;
}

static bool set_integer(const struct field_config *field, int64_t integer, struct value *value)
{
    if (field->kind == FIELD_INT)
        return !__builtin_add_overflow(integer, field->offset, &value->number.integer);
    value->number.real = (float)integer;
    return true;
}

static bool set_real(const struct field_config *field, double real, struct value *value)
{
    if (field->kind == FIELD_INT)
        return fabs(real) < 0x1p53 && real == floor(real) &&
               set_integer(field, (int64_t)real, value);
    value->number.real = (float)real;
    return true;
}

static bool parse_number(const struct field_config *field, struct value *value)
{
    char text[64], *end;
    struct value plain = without_mark(*value);
    if (plain.length >= sizeof text || memchr(plain.bytes, 0, plain.length))
        return false;
    *(char *)mempcpy(text, plain.bytes, plain.length) = '\0';
    errno = 0;
    int64_t integer = strtoll(text, &end, 10);
    if (end > text && !errno && !end[strspn(end, " \t\r\n")])
        return set_integer(field, integer, value);
    double real = strtod(text, &end);
    return end > text && !end[strspn(end, " \t\r\n")] && set_real(field, real, value);
}

static bool is_number(const struct field_config *field)
{
    return field->kind == FIELD_INT || field->kind == FIELD_FLOAT;
}

static int wrong_value(const struct field_config *field, const char *name, struct error *err)
{
    static const char *const wanted[] = { "an image", "a whole number", "a number", "UTF-8 text",
                                          "a string" };
    return fail(err, EBADMSG, "field \"%s\": its %s is not %s", field->name, name,
                wanted[field->kind]);
}

/* Returns 1, as the field has been found. */
static int convert(const struct field_config *field, const char *name, struct value *value,
                   struct error *err)
{
    if (is_number(field) ? !parse_number(field, value)
                         : field->kind == FIELD_TEXT && !text_is_utf8(value->bytes, value->length))
        return wrong_value(field, name, err);
    return 1;
}

/* Follows "a.b" into nested objects, unless a key has that very name. */
static json_t *json_at(const json_t *object, const char *path)
{
    json_t *found = json_object_get(object, path);
    const char *dot = strchr(path, '.');
    if (found || !dot)
        return found;
    return json_at(json_object_getn(object, path, (size_t)(dot - path)), dot + 1);
}

static int find_in_json(struct sample *sample, const struct member *member,
                        const struct field_config *field, const char *name, struct value *value,
                        struct error *err)
{
    if (!sample->json) {
        struct value text = without_mark(text_value((const char *)member->bytes, member->length));
        json_error_t cause;
        sample->json = json_loadb((const char *)text.bytes, text.length, JSON_ALLOW_NUL, &cause);
        /* Hashes and ids often overflow 64 bits, and that is no reason to lose the label. */
        if (!sample->json && json_error_code(&cause) == json_error_numeric_overflow)
            sample->json = json_loadb((const char *)text.bytes, text.length,
                                      JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &cause);
        if (!sample->json)
            return fail(err, json_error_code(&cause) == json_error_out_of_memory ? ENOMEM : EBADMSG,
                        "its json member is malformed: line %d: %s", cause.line, cause.text);
    }
    const json_t *found = json_at(sample->json, name + strlen(json_prefix));
    if (!found || json_is_null(found))
        return 0;
    if (json_is_string(found)) {
        *value = text_value(json_string_value(found), json_string_length(found));
        return convert(field, name, value, err);
    }
    bool fits = false;
    if (is_number(field) && json_is_real(found))
        fits = set_real(field, json_real_value(found), value);
    else if (is_number(field) && (json_is_integer(found) || json_is_boolean(found)))
        fits = set_integer(field, json_integer_value(found) + json_is_true(found), value);
    return fits ? 1 : wrong_value(field, name, err);
}

/* Returns 1 if the sample has something of this name, else 0. */
static int find_named(struct sample *sample, const struct members *members,
                      const struct field_config *field, const char *name, struct value *value,
                      struct error *err)
{
    const struct member *member = member_named(members, name);
    if (member)
        *value = text_value((const char *)member->bytes, member->length);
    else if (!strcmp(name, key_name))
        *value = text_value(sample->key, strlen(sample->key));
    else if (!strncmp(name, json_prefix, strlen(json_prefix)) &&
             (member = member_named(members, "json")))
        return find_in_json(sample, member, field, name, value, err);
    else
        return 0;
    return convert(field, name, value, err);
}

static void list_extensions(const struct members *members, char *out, size_t out_bytes)
{
    for (unsigned i = 0; i < members->count; i++)
        text_append(out, out_bytes, "%s%s", i ? ", " : "", members->all[i].extension);
}

static int find_in_members(struct sample *sample, const struct members *members,
                           const struct field_config *field, struct value *value, struct error *err)
{
    char name[NAME_BYTES], found[256] = "";
    for (const char *list = field->from; next_alternative(&list, name);) {
        int result = find_named(sample, members, field, name, value, err);
        if (result)
            return result;
    }
    list_extensions(members, found, sizeof found);
    return fail(err, EBADMSG, "field \"%s\" comes from %s, but the sample has only: %s%s",
                field->name, field->from, found,
                members->count == 1 ? " (a sample's members must be adjacent: tar --sort=name)"
                                    : "");
}

/* An image file offers its bytes, its path and its class. */
static int find_in_file(const struct source *source, uint64_t index, const uint8_t *bytes,
                        const struct field_config *field, struct value *value, struct error *err)
{
    const char *path = source->paths.items[index];
    int32_t label = source->files[index].label;
    if (!strcmp(field->from, key_name)) {
        *value = text_value(path, strlen(path));
        return convert(field, "path", value, err);
    }
    if (field->kind == FIELD_IMAGE || field->kind == FIELD_BYTES) {
        *value = text_value((const char *)bytes, source->files[index].size);
        return 1;
    }
    if (label < 0 || (strcmp(field->from, "cls") != 0 && strcmp(field->from, "label") != 0))
        return fail(err, EBADMSG, "field \"%s\" comes from %s, but an image file has only %s%s",
                    field->name, field->from, label < 0 ? "" : "cls and ", key_name);
    if (is_number(field))
        return set_integer(field, label, value) ? 1 : wrong_value(field, "class", err);
    *value = text_value(source->classes.items[label], strlen(source->classes.items[label]));
    return convert(field, "class", value, err);
}

int sample_parse(struct sample *sample, const struct source *source, uint64_t index,
                 const uint8_t *bytes, const struct stream_config *config, struct error *err)
{
    struct members members;
    bool in_shard = source->format == FORMAT_WEBDATASET;
    sample->path = source->paths.items[source_extent(source, index).file];
    sample->key[0] = '\0';
    sample->json = NULL;
    if (in_shard)
        TRY(find_members(source, index, bytes, sample->key, &members, err));
    for (unsigned i = 0; i < config->field_count; i++) {
        const struct field_config *field = &config->fields[i];
        struct value *value = &sample->values[i];
        *value = (struct value){ 0 };
        TRY(in_shard ? find_in_members(sample, &members, field, value, err)
                     : find_in_file(source, index, bytes, field, value, err));
    }
    return 0;
}

void sample_release(struct sample *sample)
{
    json_decref(sample->json);
    sample->json = NULL;
}

int sample_blame(const struct sample *sample, struct error *err)
{
    return fail(err, err->code, "%.300s: %s%.200s%s%s", sample->path, *sample->key ? "sample " : "",
                sample->key, *sample->key ? ": " : "", err->message);
}

int sample_read(const struct source *source, uint64_t index, uint8_t **bytes, struct error *err)
{
    struct extent extent = source_extent(source, index);
    const char *path = source->paths.items[extent.file];
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return source_fail_access(path, errno, err);
    *bytes = malloc((size_t)extent.length + 1);
    if (!*bytes)
        return fail_memory(err);
    for (size_t done = 0; done < extent.length;) {
        ssize_t got = pread(fd, *bytes + done, extent.length - done, (off_t)(extent.offset + done));
        if (got <= 0)
            return source_fail_access(path, got ? errno : ENODATA, err);
        done += (size_t)got;
    }
    return 0;
}

static void add_field(struct stream_config *config, const char *name, enum field_kind kind,
                      const char *from)
{
    struct field_config *field = &config->fields[config->field_count++];
    *field = (struct field_config){ .kind = kind, .channels = 3, .augment = config->augment };
    snprintf(field->name, sizeof field->name, "%s", name);
    snprintf(field->from, sizeof field->from, "%s", from);
}

static bool has_any(const struct members *members, const char *list)
{
    char name[NAME_BYTES];
    while (next_alternative(&list, name))
        if (member_named(members, name))
            return true;
    return false;
}

/* Gathers the extensions of the first samples. Those that are common further on count too: where a
 * sample's members lie apart, a stream must fail rather than go without its labels. */
static int usual_extensions(const struct source *source, struct members *usual, struct error *err)
{
    struct members seen = { 0 };
    unsigned votes[MAX_MEMBERS] = { 0 };
    for (uint64_t i = 0; i < MIN(source->samples, 2 * FIRST_SAMPLES); i++) {
        bool first = i < FIRST_SAMPLES;
        uint64_t index = first ? i : (i - FIRST_SAMPLES) * source->samples / FIRST_SAMPLES;
        AUTO_FREE uint8_t *bytes = NULL;
        struct members members;
        char key[TAR_NAME_BYTES];
        TRY(sample_read(source, index, &bytes, err));
        TRY(find_members(source, index, bytes, key, &members, err));
        for (unsigned m = 0; m < members.count && seen.count < MAX_MEMBERS; m++) {
            const struct member *known = member_named(&seen, members.all[m].extension);
            if (!known)
                known = memcpy(&seen.all[seen.count++], &members.all[m], sizeof *known);
            votes[known - seen.all] += first ? COMMON_VOTES : 1;
        }
    }
    usual->count = 0;
    for (unsigned m = 0; m < seen.count; m++)
        if (votes[m] >= COMMON_VOTES)
            usual->all[usual->count++] = seen.all[m];
    return 0;
}

int sample_infer_fields(const struct source *source, struct stream_config *config,
                        struct error *err)
{
    static const char labels[] = "cls;cls2;index;inx;id";
    if (source->format == FORMAT_FOLDER) {
        add_field(config, "image", FIELD_IMAGE, IMAGE_EXTENSIONS);
        if (source->files[0].label >= 0)
            add_field(config, "label", FIELD_INT, "cls");
        return 0;
    }

    struct members seen;
    TRY(usual_extensions(source, &seen, err));
    if (has_any(&seen, IMAGE_EXTENSIONS))
        add_field(config, "image", FIELD_IMAGE, IMAGE_EXTENSIONS);
    for (unsigned i = 0; i < seen.count && !config->field_count; i++)
        if (folder_is_image_name(seen.all[i].extension))
            add_field(config, "image", FIELD_IMAGE, seen.all[i].extension);
    if (has_any(&seen, labels))
        add_field(config, "label", FIELD_INT, has_any(&seen, "cls") ? "cls" : labels);
    else if (has_any(&seen, "txt"))
        add_field(config, "text", FIELD_TEXT, "txt");
    if (config->field_count)
        return 0;

    char found[256] = "";
    list_extensions(&seen, found, sizeof found);
    return fail(err, EINVAL,
                "%s: the first samples have no image, label or text, only: %s; say what to take "
                "in \"fields\"",
                source->paths.items[0], found);
}

struct value_sizes sample_value_sizes(const struct source *source, const struct field_config *field)
{
    const struct member_census *census = &source->census;
    /* A key or a class name is no longer than the longest key. */
    struct value_sizes sizes = { census->longest_key, census->longest_key };
    char name[NAME_BYTES];
    for (const char *list = field->from; next_alternative(&list, name);) {
        bool in_json = !strncmp(name, json_prefix, strlen(json_prefix));
        bool in_others = source->extents ? strcmp(name, key_name) != 0 : field->kind == FIELD_BYTES;
        for (unsigned i = 0; i < census->count + in_others; i++) {
            const struct extension_count *count =
                i < census->count ? &census->counts[i] : &census->others;
            if (i < census->count && strcasecmp(count->extension, name) != 0 &&
                !(in_json && !strcmp(count->extension, "json")))
                continue;
            sizes.mean += divide_up(count->total_bytes, source->samples);
            sizes.largest = MAX(sizes.largest, count->largest_bytes);
        }
    }
    return sizes;
}
