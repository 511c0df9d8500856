#include <string.h>

#include "base/text.h"
#include "config/stream_settings.h"
#include "io/codec/jpeg/jpeg_write.h"
#include "io/format/tar.h"
#include "tests/sim/sim.h"

enum { AT_RANDOM, BY_SHARDS, IN_TRAINERS, INTAKES };
enum {
    SIDE = 16,
    MODES = 3,
    VARIANTS = INTAKES * MODES * MOST_BATCH_SIZE,
    MOST_REMEMBERED = 1 << 20
};

static struct {
    char path[32];
    uint8_t shard[SAMPLES * 8 * TAR_BLOCK];
    size_t length;
    struct stream_spec *specs[VARIANTS];
    const struct source *indexed;
    struct renderer *renderer;
    struct store *store; /* with no room */
    struct map expected; /* hashes of rows, in place of pointers */
} data = { .path = "/tmp/echod-sim-XXXXXX.tar" };

bool data_is_bad(uint64_t sample)
{
    return sample == 7 || sample == 18;
}

static void add_member(unsigned sample, const char *extension, const void *bytes, size_t length)
{
    char name[32];
    snprintf(name, sizeof name, "%02u.%s", sample, extension);
    tar_make_header(data.shard + data.length, name, length);
    memcpy(data.shard + data.length + TAR_BLOCK, bytes, length);
    data.length += TAR_BLOCK + round_up(length, TAR_BLOCK);
}

static void write_shard(void)
{
    struct random random = { 0 };
    struct error err;
    for (unsigned sample = 0; sample < SAMPLES; sample++) {
        uint8_t noise[SIDE * SIDE * 3];
        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = (uint8_t)pick(&random, 100, 150);
        struct pixels image = pixels_packed(noise, (struct region){ 0, 0, SIDE, SIDE }, 3);
        AUTO_FREE uint8_t *jpeg = NULL;
        size_t length;
        char label[8];
        CHECK(jpeg_write(&image, 50, 1, &jpeg, &length, &err) == 0, "%s", err.message);
        add_member(sample, "jpg", jpeg, data_is_bad(sample) ? 20 : length);
        add_member(sample, "cls", label, (size_t)snprintf(label, sizeof label, "%u", sample % 10));
    }
    data.length += 2 * TAR_BLOCK;
    AUTO_CLOSE int fd = mkstemps(data.path, (int)strlen(".tar"));
    CHECK(write(fd, data.shard, data.length) == (ssize_t)data.length, "%s", data.path);
}

static struct stream_spec *make_spec(unsigned variant)
{
    static const char *const modes[][2] = { { "train", "skip" },
                                            { "eval", "skip" },
                                            { "train", "fail" } };
    const char *const *mode = modes[variant / INTAKES % MODES];
    json_auto_t *settings =
        json_pack("{ss ss ss ss si si s[{ss si} s]}", "source", data.path, "order",
                  variant % INTAKES == BY_SHARDS ? "shards" : "global", "mode", mode[0], "on_error",
                  mode[1], "batch_size", variant / INTAKES / MODES + 1, "seed", 3, "augment", "op",
                  "random_resized_crop", "size", 12, "flip");
    if (variant % INTAKES == IN_TRAINERS) {
        json_object_set_new(settings, "source", json_sprintf("python://sim/%d", SAMPLES));
        json_object_del(settings, "augment");
    }
    struct stream_config *config;
    struct source *source;
    struct stream_spec *spec;
    struct error err;
    CHECK(stream_settings_parse(settings, NULL, &config, &err) == 0 &&
              source_list(config, NULL, &source, &err) == 0 &&
              spec_new(config, source, &(struct index_options){ 0 }, &spec, &err) == 0,
          "%s", err.message);
    return spec;
}

void data_start(void)
{
    write_shard();
    for (unsigned variant = 0; variant < VARIANTS; variant++)
        data.specs[variant] = make_spec(variant);
    unlink(data.path);
    data.indexed = data.specs[0]->source;
    data.renderer = renderer_new(ISA_SCALAR, MIB, NULL);
    data.store = store_new();
}

void data_stop(void)
{
    for (unsigned variant = 0; variant < VARIANTS; variant++)
        spec_free(data.specs[variant]);
    renderer_free(data.renderer);
    store_free(data.store);
    map_free(&data.expected);
}

const struct stream_spec *data_pick_spec(void)
{
    unsigned mode = sim_chance(750) ? 0 : pick(sim.random, 1, 2);
    unsigned intake = sim_chance(600) ? AT_RANDOM : sim_chance(700) ? BY_SHARDS : IN_TRAINERS;
    const struct stream_spec *spec =
        data.specs[(pick(sim.random, 0, MOST_BATCH_SIZE - 1) * MODES + mode) * INTAKES + intake];
    /* A seed mustn't depend on those before it. */
    landmark_table_clear(spec->landmark_table);
    if (spec->landmark_table)
        spec->landmark_table->limit_bytes = 0;
    return spec;
}

void data_read(const struct extent *extent, uint8_t *out)
{
    memcpy(out, data.shard + extent->offset, extent->length);
}

struct record *data_record(uint64_t pass, uint64_t sample)
{
    struct extent extent = source_extent(data.indexed, pass, sample);
    struct record *record = NULL;
    CHECK(record_extend(&record, extent.length), "out of memory");
    data_read(&extent, record->bytes);
    record->pass = pass;
    record->number = record->id = sample;
    return record;
}

static uint64_t word_at(const uint8_t *bytes, size_t index)
{
    uint64_t word;
    memcpy(&word, bytes + index * sizeof word, sizeof word);
    return word;
}

uint64_t data_hash_row(const struct stream_spec *spec, const uint8_t *slot, uint32_t row,
                       const uint8_t *image)
{
    const struct welcome_message *layout = &spec->layout;
    uint64_t hash = random_key(word_at(slot + layout->ids_offset, row),
                               word_at(slot + layout->uses_offset, row));
    hash = random_key(hash, word_at(slot + layout->fields[1].data_offset, row));
    for (size_t i = 0; i < spec->views[0].bytes / sizeof hash; i++)
        hash = (hash ^ word_at(image, i)) * RANDOM_STRIDE;
    return hash | 1;
}

static uint64_t render_alone(const struct stream_spec *spec, struct pass_sample planned,
                             uint64_t sample, struct use use)
{
    union number numbers[MAX_FIELDS];
    AUTO_FREE uint8_t *memory = allocate(1, spec->layout.slot_bytes);
    struct slot slot = { .memory = memory };
    struct record *record = data_record(planned.pass, sample);
    struct render_row row = { .slot = &slot, .use = use.number, .point = use.point };
    struct render render = { .spec = spec,
                             .store = data.store,
                             .planned = planned,
                             .sample = sample,
                             .raw = record_raw(record),
                             .numbers = numbers };
    list_init(&render.rows);
    list_append(&render.rows, &row.link);
    /* Landmarks count against the budget, which mustn't depend on what has been remembered. */
    struct landmark_table none = { 0 },
                          *table = spec->landmark_table ? spec->landmark_table : &none;
    size_t limit = atomic_exchange(&table->limit_bytes, 0);
    render_run(data.renderer, &render);
    table->limit_bytes = limit;
    CHECK(render.result == 0, "%s", render.failure);
    kept_clear(&render.kept);
    record_release(&record);
    return data_hash_row(spec, memory, 0, memory + spec->layout.fields[0].data_offset);
}

uint64_t data_expected_row(const struct stream_spec *spec, struct pass_sample planned,
                           uint64_t sample, struct use use)
{
    use.point = spec_point(spec, use.point);
    uint64_t key = random_key(random_key(planned.pass, planned.sample << 8 | sample),
                              spec->config->mode << 16 | use.number << 8 | use.point);
    uint64_t hash = (uintptr_t)map_get(&data.expected, key);
    if (hash)
        return hash;
    hash = render_alone(spec, planned, sample, use);
    if (data.expected.count < MOST_REMEMBERED) /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        map_put(&data.expected, key, (void *)(uintptr_t)hash);
    return hash;
}
