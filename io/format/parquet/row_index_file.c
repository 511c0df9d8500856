/* A saved index of rows is a header, and then each file's sums, rows, cells and pieces. */
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "base/crc32c.h"
#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/parquet/table.h"

enum { ROWS_VERSION = 1, PARTS = 4 };

struct header {
    char magic[8];
    uint32_t version, checksum; /* of what follows the header */
    uint64_t files_hash;
};
_Static_assert(sizeof(struct header) == 24 && sizeof(struct indexed_row) == 16 &&
                   sizeof(struct row_index_sums) == 40,
               "the layout is that of saved files");

/* Its ending has it removed with the other indexes, once it has long been unused. */
static char *path_of(const struct source *source, const char *state_dir)
{
    const struct parquet_table *table = source->state;
    uint64_t hash = 0;
    for (size_t i = 0; i < source->set.paths.count; i++)
        hash = random_key_text(hash, source->set.paths.items[i]);
    for (size_t i = 0; i < table->wanted.count; i++)
        hash = random_key_text(hash, table->wanted.items[i]);
    return text_format("%s/indexes/%016" PRIx64 "-rows.index", state_dir, hash);
}

static struct header header_of(const struct source *source)
{
    const struct parquet_table *table = source->state;
    uint64_t hash = source->set.listing_hash;
    for (size_t i = 0; i < table->file_count; i++)
        hash = random_key(hash, table->files[i].footer_checksum);
    return (struct header){ { 'E', 'C', 'H', 'O', 'D', 'R', 'O', 'W' }, ROWS_VERSION, 0, hash };
}

static void lay_out(struct iovec *parts, struct table_file *file)
{
    struct row_index *index = &file->index;
    parts[0] = (struct iovec){ &index->sums, sizeof index->sums };
    parts[1] = (struct iovec){ index->rows, file->rows * sizeof *index->rows };
    parts[2] = (struct iovec){ index->cells, index->sums.cell_bytes };
    parts[3] = (struct iovec){ index->pieces, index->sums.pieces * sizeof *index->pieces };
}

int parquet_index_save(const struct source *source, const char *state_dir, struct error *err)
{
    const struct parquet_table *table = source->state;
    size_t count = 1 + PARTS * table->file_count;
    AUTO_FREE char *path = path_of(source, state_dir);
    AUTO_FREE struct iovec *parts = calloc(count, sizeof *parts);
    if (!path || !parts)
        return fail_memory(err);
    struct header header = header_of(source);
    parts[0] = (struct iovec){ &header, sizeof header };
    for (size_t file = 0; file < table->file_count; file++)
        lay_out(parts + 1 + PARTS * file, &table->files[file]);
    for (size_t i = 1; i < count; i++)
        header.checksum = crc32c(header.checksum, parts[i].iov_base, parts[i].iov_len);
    return file_replace(path, parts, count, err);
}

/* The cells are checked when they are read. */
static bool is_consistent(const struct table_file *file)
{
    const struct row_index *index = &file->index;
    for (const struct indexed_row *row = index->rows; row < index->rows + file->rows; row++) {
        uint64_t covered = row->offset & SCATTERED ? 0 : row->length;
        for (uint64_t piece = row->offset & ~SCATTERED;
             covered < row->length && piece < index->sums.pieces; piece++)
            covered += (uint64_t)index->pieces[piece].blocks * PIECE_BLOCK;
        if (covered != row->length || (row->offset & SCATTERED && !row->length) ||
            row->length > index->sums.largest_bytes || row->cells_at > index->sums.cell_bytes)
            return false;
    }
    return index->sums.largest_bytes <= MAX_SAMPLE_BYTES;
}

struct loading {
    int fd;
    uint64_t offset, left_bytes;
    uint32_t checksum;
};

static bool load_file(struct loading *loading, struct table_file *file)
{
    struct row_index *index = &file->index;
    if (file_read_at(loading->fd, &index->sums, sizeof index->sums, loading->offset) < 0 ||
        index->sums.cell_bytes > loading->left_bytes || index->sums.pieces > loading->left_bytes)
        return false;
    struct iovec parts[PARTS];
    lay_out(parts, file);
    uint64_t bytes = parts[1].iov_len + parts[2].iov_len + parts[3].iov_len;
    if (bytes > loading->left_bytes)
        return false;
    loading->left_bytes -= bytes;
    index->rows = malloc(parts[1].iov_len + 1);
    index->cells = malloc(parts[2].iov_len + 1);
    index->pieces = malloc(parts[3].iov_len + 1);
    lay_out(parts, file);
    for (const struct iovec *part = parts; part < parts + PARTS; part++) {
        if (!part->iov_base || (part > parts && file_read_at(loading->fd, part->iov_base,
                                                             part->iov_len, loading->offset) < 0))
            return false;
        loading->offset += part->iov_len;
        loading->checksum = crc32c(loading->checksum, part->iov_base, part->iov_len);
    }
    return is_consistent(file);
}

bool parquet_index_load(struct source *source, const char *state_dir, uint64_t most_bytes)
{
    struct parquet_table *table = source->state;
    AUTO_FREE char *path = path_of(source, state_dir);
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    struct header header, wanted = header_of(source);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || file_read_at(fd, &header, sizeof header, 0) < 0)
        return false;
    wanted.checksum = header.checksum;
    struct loading loading = { fd, sizeof header, MIN((uint64_t)status.st_size, most_bytes), 0 };
    bool whole = !memcmp(&header, &wanted, sizeof header);
    for (size_t file = 0; whole && file < table->file_count; file++)
        whole = load_file(&loading, &table->files[file]);
    if (!whole || loading.checksum != header.checksum) {
        parquet_drop_index(table);
        return false;
    }
    futimens(fd, NULL);
    return true;
}
