/* WebDataset's conventions: which members of a tar file make up a sample. */
#pragma once
#include "base/map.h"
#include "io/format/notices.h"
#include "io/format/tar.h"
#include "io/sample/sample.h"

/* Walks a shard's members, and tells which sample each belongs to. Starts zeroed, but for
 * `notices`. */
struct member_walk {
    struct tar_member member; /* its name is cut down to the key */
    const char *extension;
    uint64_t sample, samples;
    bool apart; /* the member belongs to a sample that others have come after */
    /* The members that came right before it with its key were apart, but now prove to be those of
     * its own new sample. */
    bool reclaims;
    bool begins_run; /* the member before it had another key */
    struct notices *notices;

    uint64_t key_hash;
    uint64_t run; /* the bits of the adjacent members that have this key */
    struct map by_key;
    uint64_t *seen; /* for each sample, a bit for each of `extensions` that it has */
    size_t seen_capacity;
    uint64_t extensions[MAX_MEMBERS];
    unsigned extension_count;
};

/* Returns 1 for a member, and 0 at a proper end of the archive. */
int member_walk_next(struct member_walk *walk, struct window *window, struct error *err);
void member_walk_free(struct member_walk *walk);
/* Folds one member into a sample's signature, which starts at 0. Saved indexes and loader states
 * depend on these values. */
uint32_t member_sign(uint32_t signature, const char *key, const char *extension, uint64_t size);
/* Splits a member's name in place, leaving the key in `name`. Returns the extension in lower case,
 * or null for a member that belongs to no sample. */
const char *member_split_name(char *name);
