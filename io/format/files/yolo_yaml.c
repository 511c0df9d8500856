#include "io/format/files/yolo_yaml.h"

#include <string.h>
#include <yaml.h>

#include "base/file.h"
#include "base/invariant.h"

#define MAX_YAML_BYTES MIB
/* libyaml takes quadratic time over nested brackets. */
enum { MAX_BRACKETS = 1000 };

static const char *text_of(const yaml_node_t *node)
{
    return node && node->type == YAML_SCALAR_NODE ? (const char *)node->data.scalar.value : NULL;
}

static bool is_null(const yaml_node_t *node)
{
    const char *text = text_of(node);
    return text && (!*text || !strcmp(text, "~") || !strcmp(text, "null"));
}

static int refuse(const yaml_node_t *node, const char *key, const char *wanted, struct error *err)
{
    return fail(err, EBADMSG, "line %zu: \"%s\" must be %s", node->start_mark.line + 1, key,
                wanted);
}

static int take_texts(yaml_document_t *document, const char *key, const yaml_node_t *node,
                      struct strings *out, struct error *err)
{
    strings_free(out);
    if (node->type == YAML_SCALAR_NODE)
        return is_null(node) || strings_add(out, text_of(node)) ? 0 : fail_memory(err);
    if (node->type != YAML_SEQUENCE_NODE)
        return refuse(node, key, "a text, or a list of them", err);
    for (const yaml_node_item_t *item = node->data.sequence.items.start;
         item < node->data.sequence.items.top; item++) {
        const yaml_node_t *element = yaml_document_get_node(document, *item);
        /* Aliases could repeat a long text without end. */
        if (!text_of(element) || element->data.scalar.length >= 4 * KIB)
            return refuse(element, key, "a list of short texts", err);
        if (!strings_add(out, text_of(element)))
            return fail_memory(err);
    }
    return 0;
}

static int take_names(yaml_document_t *document, const yaml_node_t *node, struct strings *names,
                      struct error *err)
{
    static const char wanted[] = "a list of names, or each number from 0 on with its name";
    if (node->type != YAML_MAPPING_NODE)
        return node->type == YAML_SEQUENCE_NODE ? take_texts(document, "names", node, names, err)
                                                : refuse(node, "names", wanted, err);
    const yaml_node_pair_t *pairs = node->data.mapping.pairs.start;
    size_t count = (size_t)(node->data.mapping.pairs.top - pairs);
    AUTO_FREE const char **placed = calloc(count + 1, sizeof *placed);
    if (!placed)
        return fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const yaml_node_t *key = yaml_document_get_node(document, pairs[i].key);
        const char *digits = text_of(key),
                   *name = text_of(yaml_document_get_node(document, pairs[i].value));
        size_t number = digits && *digits && !digits[strspn(digits, "0123456789")]
                            ? strtoul(digits, NULL, 10)
                            : count;
        if (number >= count || placed[number] || !name || strlen(name) >= 4 * KIB)
            return refuse(key, "names", wanted, err);
        placed[number] = name;
    }
    strings_free(names);
    for (size_t i = 0; i < count; i++)
        if (!strings_add(names, placed[i]))
            return fail_memory(err);
    return 0;
}

static int take_keys(yaml_document_t *document, struct yolo_yaml *yaml, struct error *err)
{
    const yaml_node_t *root = yaml_document_get_root_node(document);
    const char *count = NULL;
    ASSERT(yaml);
    if (!root || root->type != YAML_MAPPING_NODE)
        return fail(err, EBADMSG,
                    "not a YOLO data set's YAML, which has the keys train, val and names");
    for (const yaml_node_pair_t *pair = root->data.mapping.pairs.start;
         pair < root->data.mapping.pairs.top; pair++) {
        const char *key = text_of(yaml_document_get_node(document, pair->key));
        const yaml_node_t *value = yaml_document_get_node(document, pair->value);
        if (!key || !value)
            continue;
        struct strings *texts =
            !strcmp(key, "path")    ? &yaml->path
            : !strcmp(key, "train") ? &yaml->train
            : !strcmp(key, "val") || !strcmp(key, "valid") || !strcmp(key, "validation")
                ? &yaml->val
                : NULL;
        if (texts ? texts->count : !strcmp(key, "names") && yaml->names.count)
            return refuse(value, key, "given once", err);
        if (texts)
            TRY(take_texts(document, key, value, texts, err));
        else if (!strcmp(key, "names"))
            TRY(take_names(document, value, &yaml->names, err));
        count = strcmp(key, "nc") ? count : text_of(value);
        yaml->has_keypoints |= !strcmp(key, "kpt_shape");
    }
    if (count && yaml->names.count && strtoul(count, NULL, 10) != yaml->names.count)
        return fail(err, EBADMSG, "\"nc\" is %.20s, but \"names\" has %zu; mend one of them", count,
                    yaml->names.count);
    return 0;
}

int yolo_yaml_read(int fd, struct yolo_yaml *yaml, struct error *err)
{
    AUTO_FREE char *text = NULL;
    size_t length, brackets = 0;
    TRY(file_read_all(fd, MAX_YAML_BYTES, &text, &length, err));
    for (size_t i = 0; i < length; i++)
        brackets += text[i] == '[' || text[i] == '{';
    if (brackets > MAX_BRACKETS)
        return fail(err, EBADMSG, "it has more than %d brackets", MAX_BRACKETS);
    yaml_parser_t parser;
    yaml_document_t document;
    if (!yaml_parser_initialize(&parser))
        return fail_memory(err);
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, length);
    int result;
    if (yaml_parser_load(&parser, &document)) {
        result = take_keys(&document, yaml, err);
        yaml_document_delete(&document);
    } else if (parser.error == YAML_MEMORY_ERROR) {
        result = fail_memory(err);
    } else if (parser.error == YAML_READER_ERROR) {
        result = fail(err, EBADMSG, "not UTF-8 text at byte %zu: %s", parser.problem_offset,
                      parser.problem);
    } else {
        result = fail(err, EBADMSG, "not valid YAML at line %zu: %s", parser.problem_mark.line + 1,
                      parser.problem);
    }
    yaml_parser_delete(&parser);
    return result;
}

void yolo_yaml_free(struct yolo_yaml *yaml)
{
    strings_free(&yaml->path);
    strings_free(&yaml->train);
    strings_free(&yaml->val);
    strings_free(&yaml->names);
}
