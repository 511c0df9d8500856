#include "io/format/parquet/file/schema.h"

#include <stdio.h>

enum { MAX_COLUMNS = 65536, MAX_SCHEMA_DEPTH = 32, MAX_NAME_BYTES = 1024, MAX_SCALE = 76 };
enum repetition { REQUIRED, OPTIONAL, REPEATED };
enum meaning { PLAIN, TEXT, LIST, MAP, DECIMAL, SIGNED, UNSIGNED, HALF };

struct node {
    struct thrift_text name;
    uint32_t children, width;
    uint8_t stored, repetition, meaning, bits, scale;
    bool typed;
};

/* The older way to say what stored values mean. Writers give both. */
static void take_converted_type(struct node *node, int64_t type)
{
    enum { UTF8, AS_MAP, KEY_VALUE, AS_LIST, ENUM, AS_DECIMAL, UINT_8 = 11, INT_8 = 15, JSON = 19 };
    if (type == UTF8 || type == ENUM || type == JSON) {
        node->meaning = TEXT;
    } else if (type == AS_MAP || type == KEY_VALUE || type == AS_LIST) {
        node->meaning = type == AS_LIST ? LIST : MAP;
    } else if (type == AS_DECIMAL) {
        node->meaning = DECIMAL;
    } else if (type >= UINT_8 && type < JSON) {
        node->meaning = type < INT_8 ? UNSIGNED : SIGNED;
        node->bits = (uint8_t)(8 << (type - UINT_8) % 4);
    }
}

static void read_logical_type(struct thrift *in, struct node *node)
{
    static const uint8_t meanings[] = { [1] = TEXT,    [2] = MAP,     [3] = LIST,  [4] = TEXT,
                                        [5] = DECIMAL, [10] = SIGNED, [12] = TEXT, [15] = HALF };
    THRIFT_EACH_FIELD (in, kind) {
        enum meaning meaning = (size_t)kind.id < COUNT_OF(meanings) ? meanings[kind.id] : PLAIN;
        node->meaning = meaning == PLAIN ? node->meaning : meaning;
        thrift_enter_struct(in, kind.type);
        THRIFT_EACH_FIELD (in, field) {
            if (meaning == DECIMAL && field.id == 1)
                node->scale = (uint8_t)thrift_count(in, field.type, MAX_SCALE);
            else if (meaning == SIGNED && field.id == 1)
                node->bits = (uint8_t)thrift_count(in, field.type, 64);
            else if (meaning == SIGNED && field.id == 2 && field.type == THRIFT_FALSE)
                node->meaning = UNSIGNED;
            else
                thrift_skip(in, field.type);
        }
    }
}

static struct node read_node(struct thrift *in)
{
    struct node node = { .name = { "", 0 } };
    THRIFT_EACH_FIELD (in, field) {
        node.typed |= field.id == 1;
        if (field.id == 1)
            node.stored = (uint8_t)thrift_count(in, field.type, PARQUET_FIXED_BYTES);
        else if (field.id == 2)
            node.width = (uint32_t)thrift_integer(in, field.type);
        else if (field.id == 3)
            node.repetition = (uint8_t)thrift_count(in, field.type, REPEATED);
        else if (field.id == 4)
            node.name = thrift_text(in, field.type);
        else if (field.id == 5)
            node.children = (uint32_t)thrift_count(in, field.type, INT32_MAX);
        else if (field.id == 6)
            take_converted_type(&node, thrift_integer(in, field.type));
        else if (field.id == 7 && node.meaning == DECIMAL)
            node.scale = (uint8_t)thrift_count(in, field.type, MAX_SCALE);
        else if (field.id == 10 && thrift_enter_struct(in, field.type))
            read_logical_type(in, &node);
        else
            thrift_skip(in, field.type);
    }
    return node;
}

static enum element_type element_of(const struct node *node)
{
    bool is_unsigned = node->meaning == UNSIGNED;
    switch ((enum parquet_physical)node->stored) {
    case PARQUET_BOOLEAN:
        return ELEMENT_BOOL;
    case PARQUET_INT32:
        if (node->bits == 8)
            return is_unsigned ? ELEMENT_UINT8 : ELEMENT_INT8;
        if (node->bits == 16)
            return is_unsigned ? ELEMENT_UINT16 : ELEMENT_INT16;
        return is_unsigned ? ELEMENT_UINT32 : ELEMENT_INT32;
    case PARQUET_INT64:
        return is_unsigned ? ELEMENT_UINT64 : ELEMENT_INT64;
    case PARQUET_INT96:
        return ELEMENT_INT64;
    case PARQUET_FLOAT:
        return ELEMENT_FLOAT32;
    case PARQUET_DOUBLE:
        return ELEMENT_FLOAT64;
    case PARQUET_BYTE_ARRAY:
        return node->meaning == TEXT ? ELEMENT_TEXT : ELEMENT_BYTES;
    case PARQUET_FIXED_BYTES:
        break;
    }
    return node->meaning == HALF && node->width == 2 ? ELEMENT_FLOAT16 : ELEMENT_BYTES;
}

struct descent {
    struct parquet_schema *schema;
    struct thrift *in;
    size_t nodes_left;
    char name[MAX_NAME_BYTES];
};

/* What a node inherits from those above it. */
struct branch {
    struct parquet_column levels;
    size_t name_bytes;
    unsigned depth;
    enum { IN_STRUCT, IN_LIST, IN_MAP, IN_WRAPPER } place;
};

static int refuse_schema(struct error *err)
{
    return fail(err, EBADMSG, "its schema is damaged");
}

static int add_column(struct descent *descent, const struct node *node,
                      struct parquet_column column, struct error *err)
{
    static const uint8_t widths[] = { 1, 4, 8, 12, 4, 8, 0 };
    struct parquet_schema *schema = descent->schema;
    bool fixed = node->stored == PARQUET_FIXED_BYTES;
    if (fixed && (!node->width || node->width > INT32_MAX))
        return refuse_schema(err);
    if (schema->count == MAX_COLUMNS)
        return fail(err, EFBIG, "it has more than %d columns, which is the limit", MAX_COLUMNS);
    column.stored = node->stored;
    column.width = fixed ? node->width : widths[node->stored];
    column.decimal = node->meaning == DECIMAL &&
                     (node->stored == PARQUET_INT32 || node->stored == PARQUET_INT64 ||
                      node->stored >= PARQUET_BYTE_ARRAY);
    column.scale = node->scale;
    column.element = column.decimal ? ELEMENT_FLOAT64 : element_of(node);
    if (!ARRAY_RESERVE(schema->columns, schema->capacity, schema->count + 1) ||
        !(column.name = strdup(descent->name)))
        return fail_memory(err);
    schema->columns[schema->count++] = column;
    return 0;
}

/* A list is a group, a repeated wrapper and the element. Old writers have no wrapper, and call the
 * repeated element "array" or "NAME_tuple". */
static bool wraps_element(const struct node *node)
{
    const struct thrift_text *name = &node->name;
    return node->children == 1 && !(name->length == 5 && !memcmp(name->bytes, "array", 5)) &&
           !(name->length > 6 && !memcmp(name->bytes + name->length - 6, "_tuple", 6));
}

static int descend(struct descent *descent, struct branch branch, struct error *err)
{
    if (!descent->nodes_left--)
        return refuse_schema(err);
    struct node node = read_node(descent->in);
    if (descent->in->failed)
        return refuse_schema(err);
    bool root = !branch.depth++, repeated = !root && node.repetition == REPEATED;
    bool inner = repeated && (branch.place == IN_LIST || branch.place == IN_MAP);
    descent->name[branch.name_bytes] = '\0';
    if (!root && !inner && branch.place != IN_WRAPPER) {
        if (node.name.length + 2 > MAX_NAME_BYTES - branch.name_bytes)
            return fail(err, EFBIG, "a column's name is longer than the limit of %d bytes",
                        MAX_NAME_BYTES - 2);
        branch.name_bytes +=
            (size_t)sprintf(descent->name + branch.name_bytes, "%s%.*s",
                            branch.depth > 2 ? "." : "", (int)node.name.length, node.name.bytes);
    }
    if (branch.depth > MAX_SCHEMA_DEPTH || (repeated && branch.levels.depth == MAX_DIMENSIONS))
        return fail(err, EFBIG,
                    "column %.200s is nested beyond the limit of %d lists or %d levels in all",
                    descent->name, MAX_DIMENSIONS, MAX_SCHEMA_DEPTH);
    branch.levels.present_level += !root && node.repetition != REQUIRED;
    if (repeated)
        branch.levels.element_level[branch.levels.depth++] = branch.levels.present_level;
    if (!root && !node.children)
        return node.typed ? add_column(descent, &node, branch.levels, err) : 0;

    if (inner && branch.place == IN_LIST && node.meaning != LIST && wraps_element(&node))
        branch.place = IN_WRAPPER;
    else if (node.children == 1 && (node.meaning == LIST || (node.meaning == MAP && !inner)))
        branch.place = node.meaning == LIST ? IN_LIST : IN_MAP;
    else
        branch.place = IN_STRUCT;
    for (uint32_t i = 0; i < node.children; i++)
        TRY(descend(descent, branch, err));
    return 0;
}

int parquet_schema_read(struct parquet_schema *schema, struct thrift *in, size_t nodes,
                        struct error *err)
{
    struct descent descent = { .schema = schema, .in = in, .nodes_left = nodes };
    TRY(descend(&descent, (struct branch){ 0 }, err));
    return descent.nodes_left ? refuse_schema(err) : 0;
}

void parquet_schema_free(struct parquet_schema *schema)
{
    for (size_t i = 0; i < schema->count; i++)
        free(schema->columns[i].name);
    free(schema->columns);
    *schema = (struct parquet_schema){ 0 };
}
