#include "io/format/tokens.h"

#include <inttypes.h>
#include <jansson.h>
#include <strings.h>

#include "base/bytes.h"
#include "base/parallel.h"
#include "base/random.h"
#include "base/text.h"
#include "io/format/documents/megatron.h"
#include "io/format/documents/positions.h"
#include "io/format/foreign.h"
#include "io/format/tar.h"
#include "io/sample/npy.h"
#include "io/storage/remote/url.h"
#include "io/storage/storage.h"

enum { LLMC_HEADER_BYTES = 1024, LLMC_UINT16 = 20240520, LLMC_UINT32 = 20240801 };
enum { MEGATRON_HEADER_BYTES = 34 };
/* Local indexes beyond this are searched in place, which remote ones can't be. */
#define HELD_INDEX_BYTES (64 * MIB)
#define HELD_REMOTE_INDEX_BYTES (1024 * MIB)

static bool is_llmc(const uint8_t *start, size_t length)
{
    return length >= 12 && (load_u32(start) == LLMC_UINT16 || load_u32(start) == LLMC_UINT32);
}

static enum likeness sniff(const char *path, const uint8_t *start, size_t length)
{
    return text_ends(path, ".bin") || is_llmc(start, length) || npy_looks_likely(start, length)
               ? LIKE
               : UNLIKE;
}

static bool is_named_like(const char *name)
{
    return text_ends(name, ".bin") || text_ends(name, ".npy");
}

/* The path without ".bin" or ".idx", and with `ending`. */
static char *sibling(const char *path, const char *ending)
{
    size_t length = url_is_web(path) ? strcspn(path, "?") : strlen(path);
    bool cut = length >= 4 && (!strncasecmp(path + length - 4, ".bin", 4) ||
                               !strncasecmp(path + length - 4, ".idx", 4));
    return text_format("%.*s%s%s", (int)length - (cut ? 4 : 0), path, ending, path + length);
}

/* Megatron's data may be named by its prefix or its .idx file, which stand for the .bin file. */
static int list(struct source *source, const struct stream_config *config,
                const struct strings *paths, struct error *err)
{
    AUTO_STRINGS struct strings files = { 0 };
    bool any = false;
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i];
        /* A server is asked only where tokens are wanted, and the name may be a prefix. */
        bool absent = *path == '/'
                          ? access(path, F_OK) < 0
                          : config->sequence_length && !is_named_like(path) &&
                                !text_ends(path, "/") && !storage_has_file(&source->set, path);
        bool other_name = text_ends(path, ".idx") || absent;
        AUTO_FREE char *data = other_name ? sibling(path, ".bin") : NULL;
        if (other_name && !data)
            return fail_memory(err);
        bool renamed = data && storage_has_file(&source->set, data);
        bool listed = renamed && files.count && !strcmp(files.items[files.count - 1], data);
        if (!listed && !strings_add(&files, renamed ? data : path))
            return fail_memory(err);
        any |= renamed;
    }
    if (any)
        TRY(source_add_locations(source, &files, err));
    return any;
}

static uint64_t size_of(const struct source *source, const struct source_file *file)
{
    return source->set.files[file - source->files].size;
}

/* Returns 0 if there is no such index, else 1 with the type and the bytes that it covers. */
static int read_megatron_index(const struct source *source, const char *data_path,
                               struct source_file *file, uint64_t *bytes, struct error *err)
{
    static const uint8_t types[] = { [1] = ELEMENT_UINT8, ELEMENT_INT8,  ELEMENT_INT16,
                                     ELEMENT_INT32,       ELEMENT_INT64, ELEMENT_FLOAT64,
                                     ELEMENT_FLOAT32,     ELEMENT_UINT16 };
    uint8_t header[MEGATRON_HEADER_BYTES], length[4], offset[8];
    AUTO_FREE char *path = sibling(data_path, ".idx");
    const struct fileset *set = &source->set;
    if (!path || !storage_has_file(set, path))
        return path ? 0 : fail_memory(err);
    int result = storage_read_side_at(set, path, 0, sizeof header, header, err);
    if (result != -ENODATA)
        TRY(result);
    if (result < 0 || memcmp(header, "MMIDIDX\0", 9) != 0 || load_u64(header + 9) != 1 ||
        header[17] < 1 || header[17] >= COUNT_OF(types))
        return fail(err, EBADMSG, "its .idx file is not Megatron's, of version 1");
    uint64_t sequences = load_u64(header + 18), lengths_end = sizeof header + 4 * sequences;
    result = !sequences || sequences >> 40
                 ? -ENODATA
                 : storage_read_side_at(set, path, lengths_end - 4, sizeof length, length, err);
    if (result == 0)
        result = storage_read_side_at(set, path, lengths_end + 8 * (sequences - 1), sizeof offset,
                                      offset, err);
    if (result < 0)
        return result == -ENODATA ? fail(err, EBADMSG, "its .idx file is empty or cut short")
                                  : result;
    file->token_type = types[header[17]];
    *bytes = load_u64(offset) + (uint64_t)load_u32(length) * element_traits[file->token_type].bytes;
    return 1;
}

/* Tokens are no text, not even those of single characters, whose upper bytes are null. */
static bool is_text(const uint8_t *start, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (start[i] < ' ' && !(start[i] && strchr("\t\n\r", start[i])))
            return false;
    /* The last character may be cut. */
    for (size_t cut = 0; cut < 4 && cut < length; cut++)
        if (text_is_utf8(start, length - cut))
            return true;
    return false;
}

/* Any bytes pass for bare tokens, so other kinds of file have to be told from them here. */
static int check_bare(const char *path, const uint8_t *start, size_t length, struct error *err)
{
    enum { TELLING_BYTES = 64 };
    const char *kind = foreign_kind(path, start, length);
    if (kind)
        return foreign_refuse(kind, err);
    if (bytes_begin_with(start, length, "PAR1"))
        return fail(err, EBADMSG, "it is Parquet, not bare tokens; set \"format\" to \"parquet\"");
    if ((length >= TELLING_BYTES || !text_ends(path, ".bin")) && is_text(start, length))
        return fail(err, EBADMSG,
                    "it is text, not tokens; run a tokenizer over it first, and save the ids as "
                    "uint16 or uint32");
    if (bytes_begin_with(start, length, "\x28\xb5\x2f\xfd") ||
        (bytes_begin_with(start, length, "\x1f\x8b") && text_ends(path, "gz")))
        return fail(err, EBADMSG, "it is compressed, and tokens are read in place; unpack it");
    if (length >= TAR_BLOCK && tar_is_header(start))
        return fail(err, EBADMSG,
                    "it is a tar archive, not bare tokens; leave out \"sequence_length\"");
    return 0;
}

/* Returns 1 where a header tells the type and the bytes of tokens, else 0. */
static int read_header(const struct source *source, const char *path, struct source_file *file,
                       uint64_t *bytes, struct error *err)
{
    uint8_t start[LLMC_HEADER_BYTES];
    size_t length = MIN(sizeof start, size_of(source, file));
    TRY(storage_read(&(struct input_context){ .set = &source->set, .impatient = true },
                     (uint32_t)(file - source->files), 0, length, start, err));
    if (is_llmc(start, length)) {
        file->token_type = load_u32(start) == LLMC_UINT16 ? ELEMENT_UINT16 : ELEMENT_UINT32;
        file->header_bytes = LLMC_HEADER_BYTES;
        *bytes = (uint64_t)load_u32(start + 8) * element_traits[file->token_type].bytes;
        return 1;
    }
    if (!npy_looks_likely(start, length)) {
        int indexed = read_megatron_index(source, path, file, bytes, err);
        return indexed ? indexed : check_bare(path, start, length, err);
    }
    struct npy_header header;
    TRY(npy_parse_header(start, length, &header, err));
    if (header.big_endian || (header.column_major && header.dimensions > 1))
        return fail(err, EBADMSG, "its tokens are big-endian or transposed; save them plainly");
    file->token_type = header.type;
    file->header_bytes = (uint16_t)header.bytes;
    *bytes = header.count * element_traits[header.type].bytes;
    return 1;
}

static int examine(const struct source *source, const char *path, struct source_file *file,
                   enum token_type dtype, struct error *err)
{
    uint64_t bytes = size_of(source, file);
    int described = read_header(source, path, file, &bytes, err);
    TRY(described);
    if (!described && dtype == TOKENS_AUTO)
        return fail(
            err, EINVAL,
            "it has no header, so \"dtype\" must say whether its tokens are uint16 or uint32");
    if (!described)
        file->token_type = dtype == TOKENS_UINT16 ? ELEMENT_UINT16 : ELEMENT_UINT32;
    const struct element_traits *traits = &element_traits[file->token_type];
    if (element_is_real(file->token_type))
        return fail(err, EBADMSG, "it holds %s, and tokens are whole numbers", traits->name);
    if (dtype != TOKENS_AUTO && traits->bytes != (dtype == TOKENS_UINT16 ? 2 : 4))
        return fail(err, EINVAL, "its header says %s, unlike \"dtype\"; leave that out",
                    traits->name);
    if (bytes % traits->bytes)
        return fail(err, EBADMSG,
                    "%" PRIu64 " bytes are no whole number of %s tokens; check \"dtype\"", bytes,
                    traits->name);
    if (file->header_bytes + bytes != size_of(source, file))
        return fail(err, EBADMSG,
                    "it has %" PRIu64 " bytes, but its header or index says %" PRIu64
                    "; copy it again",
                    size_of(source, file), file->header_bytes + bytes);
    return 0;
}

struct examination {
    struct source *source;
    enum token_type dtype;
};

static int examine_file(void *argument, size_t file, struct error *err)
{
    const struct examination *examination = argument;
    struct source *source = examination->source;
    if (examine(source, fileset_location(&source->set, (uint32_t)file), &source->files[file],
                examination->dtype, err) == 0)
        return 0;
    return *err->message == '/' ? error_result(err)
                                : fileset_blame(&source->set, (uint32_t)file, err);
}

static uint64_t tokens_in(const struct source *source, const struct source_file *file)
{
    return (size_of(source, file) - file->header_bytes) / element_traits[file->token_type].bytes;
}

/* Training leaves room for any shift, so that all passes have the same length. */
static uint64_t windows_in(const struct source *source, const struct source_file *file)
{
    uint64_t tokens = tokens_in(source, file), length = source->windows.length;
    if (tokens <= length)
        return 0;
    return source->windows.shifting ? MAX(tokens / length - 1, 1) : (tokens - 1) / length;
}

/* The source's state, where it has the setting `documents`. */
struct token_documents {
    struct documents setting;
    size_t count;
    struct megatron_index indexes[]; /* one for each file, unless a token ends documents */
};

static void free_documents(void *state)
{
    struct token_documents *documents = state;
    for (size_t i = 0; i < documents->count; i++)
        megatron_close(&documents->indexes[i]);
    free(documents);
}

static int open_index(struct source *source, uint32_t file, uint64_t *room, struct error *err)
{
    struct token_documents *documents = source->state;
    AUTO_FREE char *path = sibling(fileset_location(&source->set, file), ".idx");
    if (!path)
        return fail_memory(err);
    if (source->files[file].header_bytes || !storage_has_file(&source->set, path))
        return fail(err, EINVAL,
                    "it has no .idx file to say where documents start; give \"documents\" the id "
                    "of the token that ends one");
    return megatron_open(&documents->indexes[file], &source->set, path, room, err);
}

static int find_documents(struct source *source, const struct stream_config *config,
                          struct error *err)
{
    size_t count = config->documents.by_token ? 0 : source->set.paths.count;
    struct token_documents *documents = source->state =
        calloc(1, sizeof *documents + count * sizeof documents->indexes[0]);
    if (!documents)
        return fail_memory(err);
    documents->setting = config->documents;
    documents->count = count;
    uint64_t room = source->remote ? HELD_REMOTE_INDEX_BYTES : HELD_INDEX_BYTES;
    for (uint32_t file = 0; file < source->set.paths.count; file++)
        if ((count ? open_index(source, file, &room, err)
                   : windows_check_end_token(config, source->files[file].token_type, err)) < 0)
            return fileset_blame(&source->set, file, err);
    return 0;
}

static int count_windows(struct source *source, struct stream_config *config,
                         const struct index_options *options, struct error *err)
{
    (void)options;
    TRY(windows_choose_fields(config, err));
    if (!config->sequence_length)
        return fail(err, EINVAL, "%s: token files need \"sequence_length\"",
                    source->set.paths.items[0]);
    source->windows = (struct token_windows){ (uint64_t)config->seed, config->sequence_length,
                                              config->mode == MODE_TRAIN };
    source->fingerprint = config->sequence_length;
    TRY(parallel_each(source->set.paths.count, source->remote ? MAX_PARALLEL : 1, examine_file,
                      &(struct examination){ source, config->dtype }, err));
    for (size_t i = 0; i < source->set.paths.count; i++) {
        const char *path = source->set.paths.items[i];
        struct source_file *file = &source->files[i];
        uint64_t window_bytes =
            (config->sequence_length + UINT64_C(1)) * element_traits[file->token_type].bytes;
        file->first_sample = source->samples;
        source->samples += windows_in(source, file);
        source->total_bytes += windows_in(source, file) * window_bytes;
        source->largest_bytes = MAX(source->largest_bytes, window_bytes);
        source->fingerprint = random_key(random_key_text(source->fingerprint, text_base_name(path)),
                                         tokens_in(source, file));
    }
    if (!source->samples)
        return fail(err, EINVAL,
                    "%s: its %" PRIu64 " tokens don't fill one window; lower \"sequence_length\"",
                    source->set.paths.items[0], tokens_in(source, source->files));
    return config->documents.given ? find_documents(source, config, err) : 0;
}

static struct extent locate(const struct source *source, uint64_t pass, uint64_t sample)
{
    uint32_t file = source_file_of(source, sample);
    const struct source_file *about = &source->files[file];
    uint64_t length = source->windows.length, each = element_traits[about->token_type].bytes;
    uint64_t first = (sample - about->first_sample) * length;
    if (source->windows.shifting) {
        struct random random = { random_key(random_key(source->windows.seed, RANDOM_TOKENS),
                                            pass) };
        first += random_below(&random, MIN(length, tokens_in(source, about) - length));
    }
    return (struct extent){ .offset = about->header_bytes + first * each,
                            .length = (uint32_t)((length + 1) * each),
                            .file = file };
}

static int find_positions(struct sample *sample, struct value tokens, struct value *value,
                          struct error *err)
{
    const struct source *source = sample->source;
    const struct token_documents *documents = source->state;
    if (documents->setting.by_token)
        return positions_after(sample, &tokens, documents->setting.end_token, value, err);
    int64_t *positions = positions_new(sample, source->windows.length, value);
    if (!positions)
        return fail_memory(err);
    struct token_run run = {
        locate(source, sample->raw.pass, source_index_of(source, &sample->raw)).offset,
        source->set.files[sample->raw.file].size, source->windows.length,
        element_traits[tokens.form.type].bytes
    };
    TRY(megatron_mark_starts(&documents->indexes[sample->raw.file], &source->set, run, positions,
                             err));
    positions_count(positions, run.count);
    return 1;
}

static int find(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err)
{
    (void)field;
    enum element_type type = sample->source->files[sample->raw.file].token_type;
    bool target = !strcmp(name, "target");
    *value = value_of_numbers(sample->raw.bytes + (target ? element_traits[type].bytes : 0), type,
                              sample->source->windows.length);
    if (sample->source->state && !strcmp(name, POSITION_NAME))
        return find_positions(sample, *value, value, err);
    return target || !strcmp(name, "input");
}

static bool list_names(struct sample *sample, struct strings *names)
{
    return strings_add(names, "input") && strings_add(names, "target") &&
           (!sample->source->state || strings_add(names, POSITION_NAME));
}

static void describe(const struct source *source, json_t *report)
{
    uint64_t tokens = 0;
    for (size_t i = 0; i < source->set.paths.count; i++)
        tokens += tokens_in(source, &source->files[i]);
    json_object_update_new(report, json_pack("{sI ss}", "tokens", (json_int_t)tokens, "dtype",
                                             element_traits[source->files->token_type].name));
}

const struct format tokens_format = {
    .id = FORMAT_TOKENS,
    .sniff = sniff,
    .is_named_like = is_named_like,
    .list = list,
    .index = count_windows,
    .locate = locate,
    .free_state = free_documents,
    .sample = { NULL, find, list_names, NULL },
    .chooses_fields = true,
    .widens_arrays = true,
    .takes_any_bytes = true,
    .describe = describe,
};
