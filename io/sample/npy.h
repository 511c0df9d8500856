/* NumPy's .npy files. */
#pragma once
#include "io/sample/value.h"

struct npy_header {
    uint8_t type, dimensions;
    uint64_t shape[MAX_DIMENSIONS], count;
    size_t bytes; /* before the data */
    bool big_endian, column_major;
};

bool npy_looks_likely(const uint8_t *bytes, size_t length);
int npy_parse_header(const uint8_t *bytes, size_t length, struct npy_header *header,
                     struct error *err);
/* Turns a file's bytes into its array, in row-major order and this machine's byte order. */
int npy_parse(struct value *value, struct arena *arena, struct error *err);
