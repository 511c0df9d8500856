/* A file set is a list of named files, local or remote, and what it takes to read them. It knows
 * nothing of what they hold. One thread builds it; afterwards any thread may read from it. */
#pragma once
#include <stdatomic.h>

#include "base/array.h"
#include "base/error.h"

struct stored_file {
    uint64_t size;
    _Atomic uint32_t head; /* a checksum of how it begins, or 0: see identity.h */
    _Atomic uint64_t checked_stamp;
};

struct fileset {
    struct strings paths;        /* safe to show */
    const struct strings *allow; /* `allowed`, or null for a maker who may read anything */
    uint64_t listing_hash;       /* changes when a file comes, goes or is written to */
    struct strings locations;    /* where any is remote: the paths with their credentials */
    struct strings headers, allowed;
    struct stored_file *files; /* one for each path */
    size_t capacity;
};

/* How far a reading of a whole set has come. */
struct progress {
    atomic_uint_fast64_t done_bytes, total_bytes;
};

/* `allow` may be null. Call fileset_free afterwards, whatever the result. */
int fileset_init(struct fileset *set, const struct strings *headers, const struct strings *allow,
                 struct error *err);
void fileset_free(struct fileset *set);

struct stat;
int fileset_add(struct fileset *set, const char *path, const struct stat *status,
                struct error *err);
/* Looks a local file up, within the allow list, and adds it. */
int fileset_add_path(struct fileset *set, const char *path, struct error *err);
/* Returns a descriptor for a local file within the allow list. It need not be one of the set. */
int fileset_open(const struct fileset *set, const char *path, struct error *err);
/* Explains a failure to open or list `path`. */
int fileset_fail_access(const char *path, int code, struct error *err);
/* Puts the file's name before the error's message. */
int fileset_blame(const struct fileset *set, uint32_t file, struct error *err);
