/* Thrift's compact protocol, in which Parquet writes its footer and its page headers. A fault is
 * sticky: from then on every number is 0 and every struct ends, so callers check once. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct thrift {
    const uint8_t *at, *end;
    bool failed;
};

enum thrift_type {
    THRIFT_STOP,
    THRIFT_TRUE,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT,
    THRIFT_UUID,
};

struct thrift_field {
    int16_t id;
    uint8_t type;
};

struct thrift_text {
    const char *bytes;
    size_t length;
};

/* Runs the body for each field of a struct. The body must read or skip the field's value. */
#define THRIFT_EACH_FIELD(in, field)                                                               \
    for (struct thrift_field field = { 0 }; thrift_next_field(in, &(field));)

bool thrift_next_field(struct thrift *in, struct thrift_field *field);
void thrift_skip(struct thrift *in, enum thrift_type type);
/* These fail on a value of another type. */
int64_t thrift_integer(struct thrift *in, enum thrift_type type);
/* An integer from 0 to `most`. */
uint64_t thrift_count(struct thrift *in, enum thrift_type type, uint64_t most);
struct thrift_text thrift_text(struct thrift *in, enum thrift_type type);
bool thrift_enter_struct(struct thrift *in, enum thrift_type type);
/* Returns the length of a list, which is at most the number of bytes left. */
size_t thrift_enter_list(struct thrift *in, enum thrift_type type, enum thrift_type of);

/* Parquet's encodings use the same numbers of variable length. */
uint64_t thrift_varint(struct thrift *in);
int64_t thrift_zigzag(struct thrift *in);
/* Returns null where fewer bytes are left. */
const uint8_t *thrift_take(struct thrift *in, uint64_t length);
