/* Containers go the whole way, from listing to each sample's fields. Checksums are mended first, or
 * hardly any input would get past them. */
#include <fcntl.h>
#include <string.h>

#include "base/crc32c.h"
#include "daemon/render/spec.h"
#include "io/format/tar.h"
#include "io/format/tfrecord.h"
#include "io/sample/sample.h"
#include "io/source/index.h"
#include "io/source/walk.h"
#include "tests/fuzz/targets.h"

enum { MOST_SAMPLES = 64, INDEX_HEADER_BYTES = 80, INDEX_CHECKSUM_AT = 12, INDEX_LISTING_AT = 24 };

static void read_samples(const struct source *source, const struct stream_config *config)
{
    static struct sample sample;
    struct error err;
    struct walk walk = { .source = source };
    for (struct record *record; walk.count < MOST_SAMPLES && walk_next(&walk, &record, &err) > 0;) {
        if (sample_open(&sample, source, record_raw(record), &err) == 0 &&
            sample_find_fields(&sample, config, &err) == 0)
            for (unsigned i = 0; i < config->field_count; i++)
                crc32c_portable(0, sample.values[i].bytes, sample.values[i].length);
        sample_release(&sample);
        record_release(&record);
    }
    walk_end(&walk);
}

void fuzz_stream(const char *settings)
{
    struct error err;
    struct source *source;
    struct stream_spec *spec;
    AUTO_STRINGS struct strings allow = { 0 };
    struct stream_config *config = fuzz_config(settings, strlen(settings));
    REQUIRE(config && strings_add(&allow, fuzz_path("")));
    if (source_list(config, &allow, &source, &err) < 0) {
        stream_config_free(config);
    } else if (spec_new(config, source, &(struct index_options){ 0 }, &spec, &err) == 0) {
        read_samples(spec->source, spec->config);
        spec_free(spec);
    }
}

#define EVALUATION(more) "{\"mode\": \"eval\", " more "}"
#define ANY_FIELDS                                                                                 \
    "\"fields\": {\"a\": {\"from\": \"npy;json.a\", \"as\": \"npy\"}, \"b\": {\"from\": "          \
    "\"cls;json.b\", \"as\": \"int\"}}"

static uint8_t *copy_of(const uint8_t *data, size_t size)
{
    uint8_t *copy = malloc(size + 1);
    REQUIRE(copy);
    return memcpy(copy, data, size);
}

void fuzz_tar(const uint8_t *data, size_t size)
{
    AUTO_FREE uint8_t *tar = copy_of(data, size);
    for (uint8_t *block = tar; block + TAR_BLOCK <= tar + size; block += TAR_BLOCK) {
        unsigned sum = 0;
        if (memcmp(block + 257, "ustar", 5) != 0)
            continue;
        memset(block + 148, ' ', 8);
        for (size_t i = 0; i < TAR_BLOCK; i++)
            sum += block[i];
        snprintf((char *)block + 148, 8, "%06o", sum);
    }
    fuzz_write("input.tar", tar, size);
    fuzz_stream(EVALUATION("\"source\": \"input.tar\""));
    fuzz_stream(EVALUATION("\"source\": \"input.tar\", \"order\": \"shards\", " ANY_FIELDS));
}

void fuzz_tfrecord(const uint8_t *data, size_t size)
{
    fuzz_write("input.tfrecord", data, size);
    fuzz_stream(EVALUATION("\"source\": \"input.tfrecord\""));
    fuzz_stream(EVALUATION("\"source\": \"input.tfrecord\", \"order\": \"shards\""));
}

void fuzz_example(const uint8_t *data, size_t size)
{
    size_t total = TFRECORD_HEADER_BYTES + size + TFRECORD_TRAILER_BYTES;
    AUTO_FREE uint8_t *record = malloc(total);
    REQUIRE(record);
    memcpy(record, &(uint64_t){ size }, 8);
    memcpy(record + 8, &(uint32_t){ tfrecord_checksum(record, 8) }, 4);
    memcpy(mempcpy(record + TFRECORD_HEADER_BYTES, data, size),
           &(uint32_t){ tfrecord_checksum(data, size) }, 4);
    fuzz_write("input.tfrecord", record, total);
    fuzz_stream(EVALUATION("\"source\": \"input.tfrecord\""));
    fuzz_stream(EVALUATION("\"source\": \"input.tfrecord\", " ANY_FIELDS));
}

void fuzz_tokens(const uint8_t *data, size_t size)
{
    fuzz_write("input.bin", data, size);
    fuzz_stream(EVALUATION("\"source\": \"input.bin\", \"sequence_length\": 4"));
    fuzz_write("megatron.idx", data, size);
    fuzz_stream(EVALUATION("\"source\": \"megatron.bin\", \"sequence_length\": 4"));
}

void fuzz_coco(const uint8_t *data, size_t size)
{
    fuzz_write("annotations/instances_train2017.json", data, size);
    fuzz_stream(
        EVALUATION("\"source\": \"annotations/instances_train2017.json\", \"augment\": \"ssd\""));
}

void fuzz_table(const uint8_t *data, size_t size)
{
    fuzz_write("input.table", data, size);
    fuzz_stream(EVALUATION("\"source\": \"input.table\", \"format\": \"table\""));
    fuzz_stream(
        EVALUATION("\"source\": \"input.table\", \"format\": \"table\", \"fields\": {\"a\": "
                   "{\"as\": \"multi_hot\"}, \"b\": {\"as\": \"npy\"}, \"c\": {\"as\": \"int\"}}"));
    fuzz_write("described/metadata.csv", data, size);
    fuzz_stream(EVALUATION("\"source\": \"described\""));
}

/* The input is the YAML file, the list of images that that may name, and an image's labels. */
void fuzz_yolo(const uint8_t *data, size_t size)
{
    fuzz_write("yolo/input.yaml", data, size);
    fuzz_write("yolo/list.txt", data, size);
    fuzz_write("yolo/labels/0.txt", data, size);
    fuzz_stream(EVALUATION("\"source\": \"yolo/input.yaml\""));
    fuzz_stream(EVALUATION("\"source\": \"yolo/listed.yaml\""));
    fuzz_stream(EVALUATION("\"source\": \"yolo\""));
}

void fuzz_index(const uint8_t *data, size_t size)
{
    static const char settings[] = EVALUATION("\"source\": \"indexed.tar\", " ANY_FIELDS);
    struct error err;
    struct source *source;
    struct stream_config *config = fuzz_config(settings, strlen(settings));
    REQUIRE(config && source_list(config, NULL, &source, &err) == 0);
    AUTO_FREE uint8_t *index = copy_of(data, size);
    if (size >= INDEX_HEADER_BYTES) {
        memcpy(index + INDEX_LISTING_AT, &source->set.listing_hash, 8);
        memset(index + INDEX_CHECKSUM_AT, 0, 4);
        memcpy(index + INDEX_CHECKSUM_AT, &(uint32_t){ crc32c(0, index, size) }, 4);
    }
    fuzz_write("input.index", index, size);
    AUTO_CLOSE int fd = open("input.index", O_RDONLY);
    if (index_file_read(source, fd))
        read_samples(source, config);
    source_free(source);
    stream_config_free(config);
}
