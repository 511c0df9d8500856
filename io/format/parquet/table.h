/* What a source keeps of its Parquet files. No footer stays in memory: a file costs a few numbers,
 * and in global order its rows' index. */
#pragma once
#include "io/format/format.h"
#include "io/format/parquet/file/footer.h"

/* One for each field, and one for the weights of samples. */
enum { MAX_WANTED = MAX_FIELDS + 1 };
_Static_assert(MAX_WANTED <= 64, "each has a bit in `placed`");

/* Where a row's large values lie, and its cells, which hold the small ones. Saved indexes hold it.
 * With SCATTERED, `offset` is the number of its first piece. */
struct indexed_row {
    uint64_t offset;
    uint32_t length, cells_at;
};

struct row_index {
    struct indexed_row *rows;
    uint8_t *cells;
    struct index_piece *pieces;
    struct row_index_sums {
        uint64_t cell_bytes, pieces;
        uint64_t total_bytes, largest_bytes; /* of rows */
        uint64_t placed;                     /* a bit for each wanted column that stays in place */
    } sums;
};

struct table_file {
    uint32_t rows, footer_checksum;
    struct row_index index;
};

struct parquet_table {
    struct strings columns, types; /* all that the first file with rows has */
    uint32_t first_file;           /* that one */
    struct strings wanted;         /* the columns that are read; a row has one cell for each */
    struct wanted_traits {
        bool required;           /* of every file, as a field has no default */
        bool is_text;            /* in the first file */
        struct strings labels;   /* ClassLabel names, where a field takes it as classes */
        int32_t *class_of_label; /* where the settings number those otherwise; -1: not at all */
    } traits[MAX_WANTED];
    struct table_file *files;
    size_t file_count;
    struct row_span {
        uint32_t first, rows;
    } * spans; /* the rows of each of the source's parts, in its file */
    struct documents documents;
    uint32_t row_groups;
    uint64_t placed, index_bytes;
    struct fileset strangers; /* for URLs in cells, which must not get the source's headers */
    char root[FOLDER_BYTES];  /* where relative paths in cells start; empty: at their file */
};

static inline ptrdiff_t parquet_wanted_place(const struct parquet_table *table, const char *name)
{
    for (size_t i = 0; i < table->wanted.count; i++)
        if (!strcmp(table->wanted.items[i], name))
            return (ptrdiff_t)i;
    return -1;
}

/* How many files to look into at once. */
static inline unsigned parquet_file_threads(const struct source *source)
{
    return source->remote ? 32 : 8;
}

/* parquet.c */
void parquet_free_table(void *state);
void parquet_describe(const struct source *source, struct json_t *report);

/* fields.c: completes the fields from the first file, and notes which columns they need. */
int parquet_choose_columns(struct source *source, struct stream_config *config, struct error *err);

/* classes.c: gives the fields that take classes their names. */
int parquet_name_classes(struct source *source, struct stream_config *config, struct error *err);

/* What a reading of all the footers foretells about an index of the rows. */
struct index_forecast {
    uint64_t held_bytes;   /* in memory */
    uint64_t packed_bytes; /* to be unpacked once */
};

/* survey.c: counts the rows, checks that the files agree, and cuts them into parts. */
int parquet_survey(struct source *source, struct index_forecast *forecast, struct error *err);

/* row_index.c: returns 1, or 0 if the index would take more than `most_bytes`. */
int parquet_index_rows(struct source *source, const struct index_options *options, unsigned threads,
                       uint64_t most_bytes, struct error *err);
void parquet_drop_index(struct parquet_table *table);

/* row_index_file.c. Loading says whether there was an index that is whole and fits the files. */
bool parquet_index_load(struct source *source, const char *state_dir, uint64_t most_bytes);
int parquet_index_save(const struct source *source, const char *state_dir, struct error *err);

/* listing.c: the format's `list`, and a look at the names of files that were listed otherwise. */
int parquet_list(struct source *source, const struct stream_config *config,
                 const struct strings *paths, struct error *err);
void parquet_note_mixed_splits(struct source *source);
bool parquet_is_named_like(const char *name);
/* What a folder such as "label=cat" in the path says of a column, still escaped, or null. */
const char *parquet_partition_value(const char *path, const char *column, size_t *length);
/* Appends the columns that the path's folders stand for. */
bool parquet_partition_columns(const char *path, struct strings *columns);
