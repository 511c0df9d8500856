#include "io/format/parquet/file/thrift.h"

enum { MAX_NESTING = 16 };

static bool require(struct thrift *in, bool condition)
{
    if (!condition) {
        in->failed = true;
        in->at = in->end;
    }
    return !in->failed;
}

const uint8_t *thrift_take(struct thrift *in, uint64_t length)
{
    if (!require(in, length <= (uint64_t)(in->end - in->at)))
        return NULL;
    in->at += length;
    return in->at - length;
}

static uint8_t take_byte(struct thrift *in)
{
    const uint8_t *byte = thrift_take(in, 1);
    return byte ? *byte : 0;
}

uint64_t thrift_varint(struct thrift *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; require(in, shift < 64); shift += 7) {
        uint8_t byte = take_byte(in);
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return in->failed ? 0 : number;
}

int64_t thrift_zigzag(struct thrift *in)
{
    uint64_t number = thrift_varint(in);
    return (int64_t)(number >> 1 ^ -(number & 1));
}

bool thrift_next_field(struct thrift *in, struct thrift_field *field)
{
    uint8_t byte = take_byte(in);
    field->type = byte & 15;
    if (field->type == THRIFT_STOP)
        return false;
    field->id = (int16_t)(byte >> 4 ? field->id + (byte >> 4) : thrift_zigzag(in));
    return !in->failed;
}

int64_t thrift_integer(struct thrift *in, enum thrift_type type)
{
    if (!require(in, type >= THRIFT_BYTE && type <= THRIFT_I64))
        return 0;
    return type == THRIFT_BYTE ? (int8_t)take_byte(in) : thrift_zigzag(in);
}

uint64_t thrift_count(struct thrift *in, enum thrift_type type, uint64_t most)
{
    int64_t number = thrift_integer(in, type);
    return require(in, number >= 0 && (uint64_t)number <= most) ? (uint64_t)number : 0;
}

struct thrift_text thrift_text(struct thrift *in, enum thrift_type type)
{
    uint64_t length = require(in, type == THRIFT_BINARY) ? thrift_varint(in) : 0;
    const uint8_t *bytes = thrift_take(in, length);
    return bytes ? (struct thrift_text){ (const char *)bytes, length }
                 : (struct thrift_text){ "", 0 };
}

bool thrift_enter_struct(struct thrift *in, enum thrift_type type)
{
    return require(in, type == THRIFT_STRUCT);
}

static size_t list_header(struct thrift *in, enum thrift_type *of)
{
    uint8_t byte = take_byte(in);
    uint64_t length = byte >> 4 == 15 ? thrift_varint(in) : byte >> 4;
    *of = byte & 15;
    return require(in, length <= (uint64_t)(in->end - in->at)) ? length : 0;
}

size_t thrift_enter_list(struct thrift *in, enum thrift_type type, enum thrift_type of)
{
    enum thrift_type found = of;
    size_t length = require(in, type == THRIFT_LIST) ? list_header(in, &found) : 0;
    return require(in, !length || found == of) ? length : 0;
}

static void skip(struct thrift *in, enum thrift_type type, unsigned depth);

/* A field's boolean is in its type, while an element's takes a byte. */
static void skip_element(struct thrift *in, enum thrift_type type, unsigned depth)
{
    skip(in, type == THRIFT_TRUE || type == THRIFT_FALSE ? THRIFT_BYTE : type, depth);
}

static void skip(struct thrift *in, enum thrift_type type, unsigned depth)
{
    enum thrift_type of;
    if (!require(in, depth < MAX_NESTING && type != THRIFT_STOP && type <= THRIFT_UUID))
        return;
    if (type >= THRIFT_BYTE && type <= THRIFT_I64) {
        thrift_integer(in, type);
    } else if (type == THRIFT_DOUBLE || type == THRIFT_UUID) {
        thrift_take(in, type == THRIFT_DOUBLE ? 8 : 16);
    } else if (type == THRIFT_BINARY) {
        thrift_text(in, type);
    } else if (type == THRIFT_LIST || type == THRIFT_SET) {
        for (size_t left = list_header(in, &of); left && !in->failed; left--)
            skip_element(in, of, depth + 1);
    } else if (type == THRIFT_MAP) {
        uint64_t left = thrift_varint(in);
        for (uint8_t types = left ? take_byte(in) : 0; left && !in->failed; left--) {
            skip_element(in, types >> 4, depth + 1);
            skip_element(in, types & 15, depth + 1);
        }
    } else if (type == THRIFT_STRUCT) {
        THRIFT_EACH_FIELD (in, field)
            skip(in, field.type, depth + 1);
    }
}

void thrift_skip(struct thrift *in, enum thrift_type type)
{
    skip(in, type, 0);
}
