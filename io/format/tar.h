/* Walks the regular files of a ustar, GNU or pax archive. */
#pragma once
#include "io/storage/window.h"

enum { TAR_BLOCK = 512, TAR_NAME_BYTES = 4096 };

struct tar_member {
    char name[TAR_NAME_BYTES];
    uint64_t start; /* of its first header, extended ones included */
    uint64_t data_offset, size;
    uint64_t links; /* that were passed over on the way to it */
    uint64_t end;   /* with padding: where the next one is looked for */
};

bool tar_is_header(const uint8_t *block);
/* Finds the member after `member->end`, which starts at 0, and returns 1. The window then still
 * holds its headers. Returns 0 where the input ends or a block of zeros begins. */
int tar_next(struct window *window, struct tar_member *member, struct error *err);
/* Checks that what follows the last member is a proper end of an archive. */
int tar_check_end(struct window *window, uint64_t end, struct error *err);
/* Fills in a ustar header, for a name of under 100 bytes and a size of under 8 GiB. */
void tar_make_header(uint8_t *block, const char *name, uint64_t size);
