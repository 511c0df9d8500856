/* An extent names bytes of one file of a set: one run, or several that are read end to end.
 * Where samples are whole files, an extent that is longer than its file goes on through the files
 * that follow it in the set. Files of size 0 are never opened. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { PIECE_BLOCK = 512 };

/* A run of a file, in blocks. Saved indexes hold these. */
struct index_piece {
    uint64_t block : 40, blocks : 24;
};

struct extent {
    uint64_t offset;
    uint32_t length, file;
    const struct index_piece *pieces; /* or null where the bytes are in one run */
};

/* The run of the file that holds the extent's bytes from `done` on. Returns its length. */
static inline uint32_t extent_run(const struct extent *extent, uint32_t done, uint64_t *offset)
{
    const struct index_piece *piece = extent->pieces;
    if (!piece) {
        *offset = extent->offset + done;
        return extent->length - done;
    }
    for (; done >= (uint32_t)piece->blocks * PIECE_BLOCK; piece++)
        done -= (uint32_t)piece->blocks * PIECE_BLOCK;
    *offset = (uint64_t)piece->block * PIECE_BLOCK + done;
    return (uint32_t)piece->blocks * PIECE_BLOCK - done;
}
