/* Walks the regular files of a ustar, GNU or pax archive, in a file or in memory. */
#pragma once
#include <stdbool.h>

#include "base/error.h"

enum { TAR_BLOCK = 512, TAR_NAME_BYTES = 4096, TAR_MAX_FETCH = 1 << 20 };

struct tar_cursor {
    /* Returns `length` bytes that lie within `size`, valid until the next call, or null. */
    const uint8_t *(*fetch)(struct tar_cursor *cursor, uint64_t offset, size_t length,
                            struct error *err);
    uint64_t size, offset;
};

struct tar_member {
    char name[TAR_NAME_BYTES];
    uint64_t start; /* of its first header, extended ones included */
    uint64_t data_offset, size;
};

bool tar_is_header(const uint8_t *block);
/* Returns 1 for a member. Returns 0 where the input ends or a block of zeros begins, and leaves
 * the cursor there. */
int tar_next(struct tar_cursor *cursor, struct tar_member *member, struct error *err);
/* Checks that what follows the last member is a proper end of an archive. */
int tar_check_end(struct tar_cursor *cursor, struct error *err);

/* Splits a member's name in place, as WebDataset does, leaving the key in `name`. Returns the
 * extension in lower case, or null for a member that belongs to no sample. */
const char *tar_split_name(char *name);
