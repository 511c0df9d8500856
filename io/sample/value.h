/* A value is what a sample has under some name: bytes, or an array of numbers. */
#pragma once
#include <string.h>

#include "base/error.h"
#include "config/stream_config.h"

enum { MAX_DIMENSIONS = 7 };

/* These numbers go to trainers as they are. */
enum element_type {
    ELEMENT_UINT8,
    ELEMENT_INT64,
    ELEMENT_FLOAT32,
    ELEMENT_TEXT,
    ELEMENT_BYTES,
    ELEMENT_FLOAT16,
    ELEMENT_BFLOAT16,
    ELEMENT_BOOL,
    ELEMENT_INT8,
    ELEMENT_INT16,
    ELEMENT_UINT16,
    ELEMENT_INT32,
    ELEMENT_UINT32,
    ELEMENT_UINT64,
    ELEMENT_FLOAT64,
    ELEMENT_TYPES,
};

extern const struct element_traits {
    const char *name;
    char numpy_kind;
    uint8_t bytes;
} element_traits[ELEMENT_TYPES];

struct form {
    uint8_t type, dimensions;
    uint32_t shape[MAX_DIMENSIONS];
};

union number {
    int64_t integer;
    float real;
};

struct value {
    const uint8_t *bytes; /* at any alignment */
    size_t length;
    union number number; /* of an int or float field */
    struct form form;
    uint8_t layout; /* of boxes as they were found; a field's are xyxy */
    bool relative;  /* boxes in fractions of the image */
    bool is_list;   /* the bytes are several strings, one to a line */
};

static inline struct value value_of_bytes(const void *bytes, size_t length)
{
    return (struct value){ .bytes = bytes, .length = length, .form.type = ELEMENT_BYTES };
}

static inline struct value value_of_text(const char *text)
{
    return value_of_bytes(text, strlen(text));
}

static inline struct value value_of_numbers(const void *numbers, enum element_type type,
                                            size_t count)
{
    return (struct value){ .bytes = numbers,
                           .length = count * element_traits[type].bytes,
                           .form = { (uint8_t)type, 1, { (uint32_t)count } } };
}

static inline size_t value_count(const struct value *value)
{
    return value->length / element_traits[value->form.type].bytes;
}

static inline bool element_is_real(enum element_type type)
{
    return element_traits[type].numpy_kind == 'f';
}

/* Skips a UTF-8 byte-order mark. */
struct value value_without_mark(struct value value);
double value_real_at(const struct value *value, size_t index);
/* Only for types that aren't real. */
int64_t value_integer_at(const struct value *value, size_t index);
/* Writes the elements in the given type, which is their own, int64 or float32. */
void value_write_as(const struct value *value, enum element_type type, void *out);

struct form_text {
    char text[112];
};
/* Like "float32 [3, 4]". */
struct form_text form_text(const struct form *form);

/* Memory that is freed all at once. A zeroed arena is empty. */
struct arena {
    struct arena_block *latest;
};

/* Returns null when memory runs out. */
void *arena_allocate(struct arena *arena, size_t bytes);
void arena_free(struct arena *arena);
