/* Tells the chooser of fields what the first file's columns hold, and notes those that it takes. */
#include "base/location.h"
#include "base/text.h"
#include "io/codec/image.h"
#include "io/format/columns.h"
#include "io/format/documents/positions.h"
#include "io/format/folder.h"
#include "io/format/parquet/features.h"
#include "io/format/parquet/rows.h"

/* A look into a column costs a page, which may be large and remote. */
enum { MOST_LOOKS = 16, ROWS_A_LOOK = 16 };

struct choice {
    struct parquet_rows rows;
    struct parquet_table *table;
    json_t *features;
    struct table_column *columns; /* one for each of the table's */
    size_t capacity;
};

static bool takes_classes(const struct field_config *field)
{
    return field->kind == FIELD_INT || field->kind == FIELD_MULTI_HOT;
}

static int match(const struct choice *choice, const char *name, struct column_match *out,
                 struct error *err)
{
    const struct parquet_rows *rows = &choice->rows;
    return parquet_match_column(&rows->footer.schema, rows->source->set.paths.items[rows->file],
                                name, out, err);
}

static enum column_type type_of(const struct parquet_column *column, const char *feature)
{
    if (!strcmp(feature, "Image"))
        return COLUMN_IMAGE;
    if (column->element == ELEMENT_BYTES)
        return COLUMN_BYTES;
    if (column->element == ELEMENT_TEXT)
        return column->depth ? COLUMN_NAMES : COLUMN_TEXT;
    if (column->depth)
        return COLUMN_NUMBERS;
    return element_is_real(column->element) ? COLUMN_REAL : COLUMN_INTEGER;
}

/* Takes over `name`. */
static int add_column(struct choice *choice, char *name, const struct parquet_column *column,
                      struct error *err)
{
    struct parquet_table *table = choice->table;
    if (!strings_take(&table->columns, name) ||
        !ARRAY_RESERVE(choice->columns, choice->capacity, table->columns.count))
        return fail_memory(err);
    const char *feature = features_type(choice->features, name);
    bool has_classes = !strcmp(feature, "ClassLabel");
    char type[160] = "";
    for (unsigned i = 0; i < column->depth; i++)
        text_append(type, sizeof type, "list of ");
    text_append(type, sizeof type, "%s", element_traits[column->element].name);
    if (has_classes || !strcmp(feature, "Image") || !strcmp(feature, "Audio"))
        text_append(type, sizeof type, " (%s)", feature);
    choice->columns[table->columns.count - 1] =
        (struct table_column){ name, type_of(column, feature), has_classes };
    return strings_add(&table->types, type) ? 0 : fail_memory(err);
}

/* How much of the name is that of a {bytes, path} struct that has the column, or 0. */
static size_t file_struct_name(const struct parquet_schema *schema, size_t index)
{
    const char *name = schema->columns[index].name, *dot = strrchr(name, '.');
    if (!dot || (strcmp(dot, ".bytes") != 0 && strcmp(dot, ".path") != 0))
        return 0;
    size_t length = (size_t)(dot - name);
    for (size_t i = index ? index - 1 : 0; i < MIN(index + 2, schema->count); i++)
        if (!strncmp(schema->columns[i].name, name, length) &&
            !strcmp(schema->columns[i].name + length, ".bytes"))
            return length;
    return 0;
}

static bool is_asked_for(const struct stream_config *config, const char *name)
{
    for (unsigned i = 0; i < config->field_count; i++)
        if (!strcmp(config->fields[i].from, name))
            return true;
    return false;
}

static int list_columns(struct choice *choice, const struct stream_config *config,
                        struct error *err)
{
    const struct parquet_schema *schema = &choice->rows.footer.schema;
    for (size_t i = 0; i < schema->count; i++) {
        const struct parquet_column *column = &schema->columns[i];
        size_t outer = file_struct_name(schema, i);
        if (outer && !strcmp(column->name + outer, ".bytes"))
            TRY(add_column(choice, strndup(column->name, outer), column, err));
        if (!outer || is_asked_for(config, column->name))
            TRY(add_column(choice, strdup(column->name), column, err));
    }
    AUTO_STRINGS struct strings partitions = { 0 };
    if (!parquet_partition_columns(choice->rows.source->set.paths.items[choice->rows.file],
                                   &partitions))
        return fail_memory(err);
    for (size_t i = 0; i < partitions.count; i++)
        if (columns_find(choice->columns, choice->table->columns.count, partitions.items[i]) < 0)
            TRY(add_column(choice, strdup(partitions.items[i]),
                           &(struct parquet_column){ .element = ELEMENT_TEXT }, err));
    return 0;
}

/* URLs are fetched only where a field asks for that. */
static bool names_an_image(const struct value *value)
{
    char path[FOLDER_BYTES] = "";
    text_append(path, sizeof path, "%.*s", (int)MIN(value->length, sizeof path),
                (const char *)value->bytes);
    return folder_is_image_name(path) && !strstr(path, "://");
}

/* A column that can't be read holds no images, as far as anyone knows. It may not be needed. */
static int holds_images(const struct parquet_footer *footer, ptrdiff_t column, struct error *err)
{
    struct parquet_cursor *cursor = NULL;
    struct parquet_cell cell = { .state = CELL_NULL };
    if (column < 0)
        return 0;
    int result = parquet_cursor_new(footer, (size_t)column, 0, false, &cursor, err);
    for (uint32_t row = 0; result == 0 && row < MIN(footer->rows, ROWS_A_LOOK); row++) {
        result = parquet_cursor_next(cursor, &cell, err);
        if (result == 0 && cell.state == CELL_PRESENT)
            result = footer->schema.columns[column].element == ELEMENT_TEXT
                         ? names_an_image(&cell.value)
                         : image_kind(cell.value.bytes, cell.value.length) != NULL;
    }
    parquet_cursor_free(cursor);
    return result == -EBADMSG || result == -ENOTSUP || result == -EFBIG ? 0 : result;
}

static size_t count_images(const struct choice *choice)
{
    size_t count = 0;
    for (size_t i = 0; i < choice->table->columns.count; i++)
        count += choice->columns[i].type == COLUMN_IMAGE;
    return count;
}

static int look_for_images(struct choice *choice, enum column_type among, struct error *err)
{
    for (size_t i = 0, looks = 0; i < choice->table->columns.count && looks < MOST_LOOKS; i++) {
        struct table_column *column = &choice->columns[i];
        struct column_match found;
        const char *feature = features_type(choice->features, column->name);
        if (column->type != among || (*feature && strcmp(feature, "Value") != 0) ||
            match(choice, column->name, &found, err) <= 0)
            continue;
        looks++;
        int images = holds_images(&choice->rows.footer, found.values, err);
        TRY(images = images ? images : holds_images(&choice->rows.footer, found.paths, err));
        column->type = images ? COLUMN_IMAGE : column->type;
    }
    return 0;
}

static bool needs_to_find_images(const struct choice *choice, const struct stream_config *config)
{
    for (unsigned i = 0; i < config->field_count; i++)
        if (field_is_picture(&config->fields[i]) &&
            columns_find(choice->columns, choice->table->columns.count, config->fields[i].from) < 0)
            return true;
    return !config->field_count;
}

/* The chooser knows no audio, and would take the transcript alone. */
static void take_audio(const struct choice *choice, struct stream_config *config)
{
    static const char *const transcripts[] = { "text", "sentence", "transcription", "transcript" };
    size_t count = choice->table->columns.count;
    const char *audio = NULL;
    for (size_t i = count; i--;)
        if (!strcmp(features_type(choice->features, choice->columns[i].name), "Audio"))
            audio = choice->columns[i].name;
    if (!audio)
        return;
    stream_config_add_field(config, "audio", FIELD_BYTES, audio);
    int label = columns_find(choice->columns, count, "label");
    if (label >= 0 && choice->columns[label].has_classes)
        stream_config_add_field(config, "label", FIELD_INT, choice->columns[label].name);
    for (size_t i = 0; config->field_count == 1 && i < COUNT_OF(transcripts); i++)
        if (columns_find(choice->columns, count, transcripts[i]) >= 0)
            stream_config_add_field(config, "text", FIELD_TEXT, transcripts[i]);
}

static int want(struct choice *choice, const struct field_config *field, struct error *err)
{
    struct parquet_table *table = choice->table;
    struct column_match found;
    if (*field->folder)
        return fail(
            err, EINVAL,
            "fields.%s.folder: a Parquet row has no path for another folder to run parallel "
            "to; give the files' paths a column",
            field->name);
    int exists = match(choice, field->from, &found, err);
    if (exists <= 0)
        return exists;
    if (parquet_wanted_place(table, field->from) < 0 && !strings_add(&table->wanted, field->from))
        return fail_memory(err);
    struct wanted_traits *traits = &table->traits[parquet_wanted_place(table, field->from)];
    traits->required |= !*field->fallback;
    traits->is_text = found.values < 0 ||
                      choice->rows.footer.schema.columns[found.values].element == ELEMENT_TEXT;
    if (takes_classes(field) && !traits->labels.count &&
        !features_labels(choice->features, field->from, &traits->labels))
        return fail_memory(err);
    return 0;
}

/* A field may name the column in place of "input". */
static const char *find_token_column(const struct choice *choice,
                                     const struct stream_config *config)
{
    static const char *const usual[] = { "input_ids", "tokens", "token_ids", "ids" };
    const struct parquet_schema *schema = &choice->rows.footer.schema;
    const char *named = NULL, *only = NULL;
    size_t lists = 0, best = COUNT_OF(usual);
    for (const struct parquet_column *column = schema->columns;
         column < schema->columns + schema->count; column++) {
        if (!parquet_holds_tokens(column))
            continue;
        if (is_asked_for(config, column->name) && strcmp(column->name, "target") != 0 &&
            strcmp(column->name, POSITION_NAME) != 0)
            return column->name;
        only = lists++ ? NULL : column->name;
        for (size_t i = 0; i < best; i++) {
            if (!strcmp(column->name, usual[i])) {
                named = column->name;
                best = i;
            }
        }
    }
    return named ? named : only;
}

static int choose_tokens(struct choice *choice, struct source *source, struct stream_config *config,
                         struct error *err)
{
    struct parquet_table *table = choice->table;
    const char *name = find_token_column(choice, config);
    if (!name) {
        char columns[400] = "";
        for (size_t i = 0; i < table->columns.count; i++)
            text_append(columns, sizeof columns, "%s\"%s\" (%s)", i ? ", " : "",
                        table->columns.items[i], table->types.items[i]);
        return fail(err, EINVAL,
                    "\"sequence_length\" needs one column with lists of token ids, and its columns "
                    "are %s. Run a tokenizer over text first. To choose among several, give "
                    "\"fields\" as {\"input\": {\"from\": COLUMN, \"as\": \"npy\"}, \"target\": "
                    "{\"from\": \"target\", \"as\": \"npy\"}}",
                    columns);
    }
    struct column_match found;
    TRY(match(choice, name, &found, err));
    TRY(windows_check_end_token(config, choice->rows.footer.schema.columns[found.values].element,
                                err));
    if (strcmp(name, "labels") != 0 &&
        columns_find(choice->columns, table->columns.count, "labels") >= 0)
        notices_add(
            &source->notices,
            "a column of labels is not read, since \"target\" is the next token of \"input\"", 1,
            "%s", source->set.paths.items[table->first_file]);
    table->traits->required = true;
    return strings_add(&table->wanted, name) ? windows_choose_fields(config, err)
                                             : fail_memory(err);
}

static int choose(struct choice *choice, struct source *source, struct stream_config *config,
                  struct error *err)
{
    choice->features = features_parse(&choice->rows.footer);
    TRY(list_columns(choice, config, err));
    if (config->sequence_length)
        return choose_tokens(choice, source, config, err);
    if (!config->field_count && !count_images(choice))
        take_audio(choice, config);
    if (needs_to_find_images(choice, config)) {
        TRY(look_for_images(choice, COLUMN_BYTES, err));
        if (!count_images(choice))
            TRY(look_for_images(choice, COLUMN_TEXT, err));
    }
    TRY(columns_choose(choice->columns, choice->table->columns.count, config, err));
    for (unsigned i = 0; i < config->field_count; i++)
        TRY(want(choice, &config->fields[i], err));
    if (!*config->sample_weights || stream_config_balances(config))
        return 0;
    struct field_config weights = { .kind = FIELD_FLOAT };
    memcpy(weights.from, config->sample_weights, sizeof weights.from);
    return want(choice, &weights, err);
}

int parquet_choose_columns(struct source *source, struct stream_config *config, struct error *err)
{
    struct parquet_table *table = source->state;
    struct choice choice = { .table = table };
    struct input_context context = { .set = &source->set, .impatient = true };
    int result;
    /* Spark begins with a file that has no rows. */
    while ((result = parquet_rows_open(&choice.rows, source, &context, table->first_file, err)) ==
               0 &&
           !choice.rows.footer.rows && table->first_file + 1 < table->file_count) {
        parquet_rows_close(&choice.rows);
        table->first_file++;
    }
    if (result == 0 && !choice.rows.footer.rows)
        result = fail(err, ENOENT, "the source is empty: it has no row");
    if (result == 0)
        result = choose(&choice, source, config, err);
    if (result == -EINVAL && source->needs_no_fields && !config->sequence_length &&
        table->columns.count && !config->field_count)
        result = 0;
    parquet_rows_close(&choice.rows);
    json_decref(choice.features);
    free(choice.columns);
    return result < 0 ? fileset_blame(&source->set, table->first_file, err) : 0;
}
