/* A source is a stream's files and the place of each sample in them. It is built by one thread,
 * which may take long. Afterwards only its tally changes. */
#pragma once
#include <stdatomic.h>

#include "base/error.h"
#include "config/stream_config.h"
#include "io/storage/reader.h"

#define MAX_SAMPLE_BYTES (1024 * MIB)

/* What a file of the set means to its format. */
struct source_file {
    uint64_t first_sample; /* in shards and token files, once they are counted */
    int32_t label;         /* of an image in a class folder, else -1 */
    uint16_t header_bytes; /* of a token file */
    uint8_t token_type;    /* enum element_type */
};

/* Where a sample lies in its shard. With SCATTERED, `offset` is the number of its first piece. */
struct index_entry {
    uint64_t offset;
    uint32_t length;
    uint32_t signature; /* of its names and sizes, to notice a changed shard */
};
#define SCATTERED (UINT64_C(1) << 63)

/* What reading a sequential source has found out. Any thread may use it. */
struct tally {
    atomic_uint_fast64_t records_at_least;
    atomic_size_t counted_files;
    _Atomic int64_t records[]; /* in each file; -1 until it has been read to its end */
};

struct source {
    enum source_format format;
    bool sequential; /* read under `order: "shards"` */
    union {
        struct fileset set;
        struct { /* the first members of `set`, under the names that daemon/ uses */
            struct strings paths;
            const struct strings *allow;
            uint64_t listing_hash;
        };
    };
    struct strings classes;
    struct source_file *files; /* one for each path */
    size_t file_capacity;

    uint64_t samples; /* 0 where they haven't been counted */
    uint64_t total_bytes, largest_bytes;
    uint64_t fingerprint; /* of the samples' names, sizes and classes, wherever they lie */
    struct index_entry *entries;
    struct index_piece *pieces;
    size_t piece_count;
    struct tally *tally;
    struct coco *coco;
    struct token_windows {
        uint64_t seed;
        uint32_t length;
        bool shifting;
    } windows;
};

struct index_options {
    const char *state_dir;     /* where indexes are saved; null: nowhere */
    struct progress *progress; /* may be null */
    bool always_count;         /* also a sequential source, whatever that takes */
};

/* Finds the files. That is quick for shards, and tells whether an older source is stale. */
int source_list(const struct stream_config *config, const struct strings *allow,
                struct source **out, struct error *err);
/* Finds the samples in the listed files. */
int source_index(struct source *source, const struct stream_config *config,
                 const struct index_options *options, struct error *err);
void source_free(struct source *source);

/* Whether each file is one sample. */
static inline bool source_is_loose(const struct source *source)
{
    return source->format == FORMAT_FOLDER || source->format == FORMAT_COCO;
}

/* These are for sources that aren't sequential. Only token windows depend on the pass. */
uint32_t source_file_of(const struct source *source, uint64_t sample);
struct extent source_extent(const struct source *source, uint64_t pass, uint64_t sample);
/* Call it some time before source_extent, as a large index is far from the CPU's caches. */
static inline void source_expect(const struct source *source, uint64_t sample)
{
    if (source->entries)
        __builtin_prefetch(&source->entries[sample]);
}

/* The number of samples, or 0 while a sequential source has shards that nobody has finished. */
uint64_t source_known_samples(const struct source *source);

/* A reader of the source's extents. `workers` is how many threads it has to keep busy. */
int reader_new(const struct source *source, enum read_backend backend, unsigned workers,
               struct mailbox *finished, struct reader **out, struct error *err);
/* Describes a failed request. */
void reader_explain(const struct source *source, const struct read_request *request,
                    struct error *err);

/* For the formats' own use. */
struct index_entry *source_new_entries(uint64_t samples);
struct stat;
int source_add_file(struct source *source, const char *path, const struct stat *status,
                    int32_t label, struct error *err);
/* Looks the file up, within the allow list, and adds it. */
int source_add_path(struct source *source, const char *path, int32_t label, struct error *err);
