/* A Parquet schema is a tree. Only its leaves hold values, and those are the columns here. */
#pragma once
#include "io/format/parquet/file/thrift.h"
#include "io/sample/value.h"

/* The numbers are the format's. */
enum parquet_physical {
    PARQUET_BOOLEAN,
    PARQUET_INT32,
    PARQUET_INT64,
    PARQUET_INT96,
    PARQUET_FLOAT,
    PARQUET_DOUBLE,
    PARQUET_BYTE_ARRAY,
    PARQUET_FIXED_BYTES,
};

struct parquet_column {
    char *name;      /* "a.b" inside a struct; the wrappers of lists and maps are left out */
    uint32_t width;  /* of a stored value in bytes; 0 for a byte array */
    uint8_t stored;  /* enum parquet_physical */
    uint8_t element; /* enum element_type that it comes as: a number, text or bytes */
    bool decimal;
    uint8_t scale;         /* a decimal's digits after the point */
    uint8_t depth;         /* how many lists it lies in, which is its highest repetition level */
    uint8_t present_level; /* the definition level of a value that isn't null */
    /* For each list from the outermost on, the definition level at which it has an element. */
    uint8_t element_level[MAX_DIMENSIONS];
};

struct parquet_schema {
    struct parquet_column *columns;
    size_t count, capacity;
};

/* Reads a list of `nodes` SchemaElements. Call parquet_schema_free afterwards in any case. */
int parquet_schema_read(struct parquet_schema *schema, struct thrift *in, size_t nodes,
                        struct error *err);
void parquet_schema_free(struct parquet_schema *schema);

static inline bool parquet_holds_tokens(const struct parquet_column *column)
{
    char kind = element_traits[column->element].numpy_kind;
    return column->depth == 1 && (kind == 'i' || kind == 'u');
}

static inline bool parquet_holds_numbers(const struct parquet_column *column)
{
    return column->element != ELEMENT_TEXT && column->element != ELEMENT_BYTES;
}
