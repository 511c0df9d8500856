#include "io/format/example.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/bytes.h"
#include "base/text.h"
#include "io/format/shard.h"
#include "io/format/tfrecord.h"

enum wire_type { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum { FEATURES = 1, FEATURE_LISTS = 2 };
enum list_kind { NO_LIST, BYTES_LIST, FLOAT_LIST, INT64_LIST };

/* What is left of a protobuf message. Reading stops at damage, and sets the flag. */
struct message {
    const uint8_t *at, *end;
    bool *damaged;
};

struct part {
    uint64_t number, varint;
    enum wire_type type;
    struct message content;
};

static bool give_up(struct message *message)
{
    *message->damaged = true;
    message->at = message->end;
    return false;
}

static bool read_varint(struct message *message, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && message->at < message->end; shift += 7) {
        *value |= (uint64_t)(*message->at & 0x7f) << shift;
        if (*message->at++ < 0x80)
            return true;
    }
    return give_up(message);
}

static bool next_part(struct message *message, struct part *part)
{
    uint64_t tag, length = 0;
    if (message->at == message->end || !read_varint(message, &tag))
        return false;
    *part = (struct part){ .number = tag >> 3, .type = tag & 7 };
    if (part->type == FIXED32 || part->type == FIXED64)
        length = part->type == FIXED32 ? 4 : 8;
    else if (part->type > DELIMITED ||
             !read_varint(message, part->type == VARINT ? &part->varint : &length))
        return give_up(message);
    if (length > (size_t)(message->end - message->at))
        return give_up(message);
    part->content = (struct message){ message->at, message->at + length, message->damaged };
    message->at += length;
    return true;
}

static bool next_inner(struct message *message, uint64_t number, struct message *inner)
{
    for (struct part part; next_part(message, &part);) {
        if (part.number == number && part.type == DELIMITED) {
            *inner = part.content;
            return true;
        }
    }
    return false;
}

/* Visits the entries of an example's two maps. */
struct entries {
    struct message example, map, key, value;
    bool sequence;
};

static struct entries entries_of(const struct sample *sample, bool *damaged)
{
    const uint8_t *start = sample->raw.bytes + TFRECORD_HEADER_BYTES;
    return (struct entries){
        .example = { start, sample->raw.bytes + sample->raw.length - TFRECORD_TRAILER_BYTES,
                     damaged },
        .map = { start, start, damaged }
    };
}

static bool next_entry(struct entries *entries)
{
    struct message entry;
    struct part part;
    while (!next_inner(&entries->map, 1, &entry)) {
        if (!next_part(&entries->example, &part))
            return false;
        if (part.type == DELIMITED && (part.number == FEATURES || part.number == FEATURE_LISTS)) {
            entries->map = part.content;
            entries->sequence = part.number == FEATURE_LISTS;
        }
    }
    entries->key = entries->value = (struct message){ entry.at, entry.at, entry.damaged };
    while (next_part(&entry, &part))
        if (part.type == DELIMITED && (part.number == 1 || part.number == 2))
            *(part.number == 1 ? &entries->key : &entries->value) = part.content;
    return true;
}

/* A feature's values. With `out` null, they are only counted. */
struct gathering {
    enum list_kind kind;
    size_t count;
    uint8_t *out;
    struct message string; /* the last */
    size_t joined_bytes;   /* of all strings, each with a line feed */
};

static void add(struct gathering *gathering, const void *number, size_t bytes)
{
    if (gathering->out)
        memcpy(gathering->out + gathering->count * bytes, number, bytes);
    gathering->count++;
}

static void gather_list(struct gathering *gathering, struct message list)
{
    for (struct part part; next_part(&list, &part);) {
        struct message packed = part.content;
        if (part.number != 1)
            continue;
        if (gathering->kind == BYTES_LIST) {
            size_t length = (size_t)(packed.end - packed.at);
            if (gathering->out)
                *(uint8_t *)mempcpy(gathering->out + gathering->joined_bytes, packed.at, length) =
                    '\n';
            gathering->joined_bytes += length + 1;
            gathering->string = packed;
            gathering->count++;
        } else if (gathering->kind == FLOAT_LIST) {
            for (; packed.end - packed.at >= 4; packed.at += 4)
                add(gathering, packed.at, 4);
        } else if (part.type == VARINT) {
            add(gathering, &part.varint, 8);
        } else {
            while (packed.at < packed.end && read_varint(&packed, &part.varint))
                add(gathering, &part.varint, 8);
        }
    }
}

static void gather_feature(struct gathering *gathering, struct message feature)
{
    for (struct part part; next_part(&feature, &part);) {
        if (part.type != DELIMITED || part.number < BYTES_LIST || part.number > INT64_LIST)
            continue;
        if (gathering->kind && gathering->kind != part.number) {
            give_up(&feature);
            return;
        }
        gathering->kind = (enum list_kind)part.number;
        gather_list(gathering, part.content);
    }
}

/* A feature list gives its steps' values one after another. */
static void gather(struct gathering *gathering, const struct entries *entry)
{
    struct message list = entry->value, feature;
    if (!entry->sequence)
        gather_feature(gathering, entry->value);
    while (entry->sequence && next_inner(&list, 1, &feature))
        gather_feature(gathering, feature);
}

static int find_feature(struct sample *sample, const char *name, bool as_lines, struct value *value,
                        struct error *err)
{
    bool damaged = false;
    size_t length = strlen(name);
    struct entries entries = entries_of(sample, &damaged), found = { 0 };
    struct gathering gathering = { 0 };
    while (next_entry(&entries))
        if ((size_t)(entries.key.end - entries.key.at) == length &&
            !memcmp(entries.key.at, name, length))
            found = entries;
    if (found.key.at)
        gather(&gathering, &found);
    if (damaged)
        return fail(err, EBADMSG, "the record is not a tf.train.Example");
    if (!found.key.at)
        return 0;
    if (gathering.kind == BYTES_LIST && gathering.count == 1) {
        *value = value_of_bytes(gathering.string.at,
                                (size_t)(gathering.string.end - gathering.string.at));
        return 1;
    }
    enum element_type type = gathering.kind == FLOAT_LIST ? ELEMENT_FLOAT32 : ELEMENT_INT64;
    size_t joined = gathering.joined_bytes;
    if (joined && !as_lines)
        return fail(err, EBADMSG, "its %s has %zu strings; take it as text, with one to a line",
                    name, gathering.count);
    uint8_t *out = arena_allocate(&sample->arena,
                                  joined ? joined : gathering.count * element_traits[type].bytes);
    if (!out)
        return fail_memory(err);
    gather(&(struct gathering){ .out = out }, &found);
    *value =
        joined ? value_of_bytes(out, joined - 1) : value_of_numbers(out, type, gathering.count);
    value->is_list = joined > 0;
    return 1;
}

static int find_numbers(struct sample *sample, const char *prefix, size_t prefix_bytes,
                        const char *rest, struct value *value, struct error *err)
{
    char name[2 * NAME_BYTES];
    snprintf(name, sizeof name, "%.*s%s", (int)prefix_bytes, prefix, rest);
    *value = value_of_numbers("", ELEMENT_FLOAT32, 0);
    TRY(find_feature(sample, name, false, value, err));
    return value->form.type == ELEMENT_BYTES
               ? fail(err, EBADMSG, "its %s is not a list of numbers", name)
               : 0;
}

/* TFDS has one list of ymin, xmin, ymax, xmax. The Object Detection API has four, or none for an
 * image with no boxes. Crowds get no area, which drops them with their labels. */
static int find_boxes(struct sample *sample, const char *name, struct value *value,
                      struct error *err)
{
    static const char *const sides[] = { "/ymin", "/xmin", "/ymax", "/xmax" };
    struct value whole, lists[4], crowds;
    TRY(find_numbers(sample, name, strlen(name), "", &whole, err));
    TRY(find_numbers(sample, name, (size_t)(text_base_name(name) - name), "is_crowd", &crowds,
                     err));
    for (size_t i = 0; i < 4; i++) {
        TRY(find_numbers(sample, name, strlen(name), sides[i], &lists[i], err));
        if (value_count(&lists[i]) != value_count(&lists[0]))
            return fail(err, EBADMSG, "the four lists of its %s differ in length", name);
    }
    size_t count = whole.length ? value_count(&whole) : 4 * value_count(&lists[0]);
    float *boxes = arena_allocate(&sample->arena, count * sizeof *boxes);
    if (!boxes)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        bool crowd = i / 4 < value_count(&crowds) && value_real_at(&crowds, i / 4) != 0;
        double side = whole.length ? value_real_at(&whole, i) : value_real_at(&lists[i % 4], i / 4);
        boxes[i] = crowd ? 0 : (float)side;
    }
    *value = value_of_numbers(boxes, ELEMENT_FLOAT32, count);
    value->layout = BOXES_YXYX;
    value->relative = true;
    return 1;
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    if (!strcmp(name, KEY_NAME)) {
        snprintf(sample->key, sizeof sample->key, "%.255s/%" PRIu64, text_base_name(sample->path),
                 sample->raw.number);
        *value = value_of_text(sample->key);
        return 1;
    }
    if (field->kind == FIELD_BOXES && text_ends(name, "bbox"))
        return find_boxes(sample, name, value, err);
    return find_feature(sample, name, field->kind == FIELD_TEXT || field->kind == FIELD_MULTI_HOT,
                        value, err);
}

static int open_sample(struct sample *sample, struct error *err)
{
    const uint8_t *bytes = sample->raw.bytes;
    size_t length = sample->raw.length - TFRECORD_HEADER_BYTES - TFRECORD_TRAILER_BYTES;
    uint32_t stated = load_u32(bytes + TFRECORD_HEADER_BYTES + length);
    TRY(source_check_signature(sample, load_u64(bytes) == length ? stated : ~stated, err));
    if (tfrecord_checksum(bytes + TFRECORD_HEADER_BYTES, length) != stated)
        return fail(err, EBADMSG, "the record is damaged (wrong checksum)");
    return 0;
}

static bool list_names(struct sample *sample, struct strings *names)
{
    bool damaged = false;
    for (struct entries entries = entries_of(sample, &damaged); next_entry(&entries);) {
        struct gathering gathering = { 0 };
        gather(&gathering, &entries);
        if (gathering.count &&
            !strings_take(names, strndup((const char *)entries.key.at,
                                         (size_t)(entries.key.end - entries.key.at))))
            return false;
    }
    strings_sort(names);
    return true;
}

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    if (length >= TFRECORD_HEADER_BYTES && tfrecord_is_header(start))
        return SURELY_LIKE;
    return strstr(text_base_name(path), "tfrec") ? FAINTLY_LIKE : UNLIKE;
}

/* TF-slim's shards are just train-00000-of-01024. Index files lie beside DALI's. */
static bool is_named_like(const char *name)
{
    const char *total = strstr(name, "-of-");
    return (strstr(name, "tfrec") ||
            (total && total[4] && !total[4 + strspn(total + 4, "0123456789")])) &&
           !text_ends(name, "idx") && !text_ends(name, "index") && !text_ends(name, ".json");
}

static int check_start(struct window *window, struct error *err)
{
    const uint8_t *start;
    ssize_t got = window_fetch(window, 0, TFRECORD_HEADER_BYTES, &start, err);
    TRY((int)got);
    return !got || (got == TFRECORD_HEADER_BYTES && tfrecord_is_header(start))
               ? 0
               : shard_refuse_start((size_t)got, "TFRecord file", err);
}

static int scan(struct window *window, struct shard_index *index, struct error *err)
{
    int found;
    uint32_t length;
    TRY(check_start(window, err));
    for (uint64_t offset = 0; (found = tfrecord_at(window, offset, &length, err)) > 0;
         offset += length) {
        uint8_t checksum[TFRECORD_TRAILER_BYTES];
        TRY(window_copy(window, offset + length - sizeof checksum, sizeof checksum, checksum, err));
        TRY(shard_add_entry(index, (struct index_entry){ offset, length, load_u32(checksum) },
                            err));
    }
    return found;
}

struct splitting {
    struct window window;
    uint64_t offset;
};

static int open_shard(struct splitter *splitter, const struct input_context *context,
                      struct error *err)
{
    struct splitting *state = splitter->state;
    TRY(shard_open(&state->window, context, splitter->file, err));
    return check_start(&state->window, err);
}

static int next_record(struct splitter *splitter, struct record **out, struct error *err)
{
    struct splitting *state = splitter->state;
    uint32_t length;
    int found = tfrecord_at(&state->window, state->offset, &length, err);
    if (found <= 0)
        return found;
    TRY(shard_append(&state->window, state->offset, length, out, err));
    state->offset += length;
    return 1;
}

static void close_shard(struct splitter *splitter)
{
    window_close(&((struct splitting *)splitter->state)->window);
}

const struct format tfrecord_format = {
    .id = FORMAT_TFRECORD,
    .sniff = sniff,
    .is_named_like = is_named_like,
    .found_in_folders = true,
    .scan = scan,
    .locate = source_locate_entry,
    .split =
        &(const struct split){ sizeof(struct splitting), open_shard, next_record, close_shard },
    .sample = { open_sample, find, list_names, "record" },
    .label_names = (const char *const[]){ "label", "image/class/label", "image/label", NULL },
    .omits_empty_lists = true,
};
