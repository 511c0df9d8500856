/* A source is a stream's files and the place of each sample in them. It is built by one thread,
 * which may take long, and never changes afterwards. */
#pragma once
#include "base/error.h"
#include "base/stream_config.h"

#define MAX_SAMPLE_BYTES (1024 * MIB)
enum { MAX_EXTENSIONS = 32, EXTENSION_BYTES = 64 };

struct source_file {
    uint64_t size;
    int32_t label; /* of an image in a class folder, else -1 */
};

/* The bytes to read for one sample: a whole image file, or its run of tar members. */
struct extent {
    uint64_t offset;
    uint32_t length, file;
    uint32_t signature; /* of the members' names and sizes, to notice a changed shard */
};

/* What the index saw of the members, to size ring slots by. */
struct member_census {
    struct extension_count {
        char extension[EXTENSION_BYTES];
        uint64_t total_bytes, largest_bytes;
    } counts[MAX_EXTENSIONS], others;
    unsigned count;
    size_t longest_key;
};

struct source {
    enum source_format format;
    struct strings paths, classes;
    struct source_file *files; /* one for each path */
    size_t file_capacity;
    uint64_t listing_hash; /* changes when a file comes, goes or is written to */

    uint64_t samples, total_bytes;
    struct extent *extents; /* null for a folder */
    struct member_census census;
    uint64_t fingerprint; /* of the samples' names, sizes and classes, wherever they lie */
};

/* Finds the files. That is quick for shards, and tells whether an older source is stale. */
int source_list(const struct stream_config *config, struct source **out, struct error *err);
/* Finds the samples in the listed files. */
int source_index(struct source *source, struct error *err);
void source_free(struct source *source);

struct extent source_extent(const struct source *source, uint64_t sample);

/* For the formats' own use. */
struct stat;
int source_add_file(struct source *source, const char *path, const struct stat *status,
                    int32_t label, struct error *err);
/* Explains a failure to open or list `path`. */
int source_fail_access(const char *path, int code, struct error *err);
