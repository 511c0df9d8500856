/* Finds the names of a column's classes: its ClassLabel's, or else the names that occur in it. */
#include <pthread.h>

#include "base/parallel.h"
#include "io/format/columns.h"
#include "io/format/parquet/rows.h"
#include "io/sample/labels.h"

enum { MAX_CLASSES = 1 << 20, MAX_CLASS_NAME_BYTES = 1024 };

struct gathering {
    const struct source *source;
    const struct field_config *field;
    pthread_mutex_t lock;
    struct class_names *names;
};

static int add_name(struct gathering *gathering, struct span_of_text name, struct error *err)
{
    if (name.length > MAX_CLASS_NAME_BYTES || gathering->names->names.count > MAX_CLASSES)
        return fail(
            err, EINVAL,
            "fields.%s: column \"%s\" has no names of classes, which may be %d, of %d bytes "
            "each; take it as text",
            gathering->field->name, gathering->field->from, MAX_CLASSES, MAX_CLASS_NAME_BYTES);
    return !name.length || class_names_add(gathering->names, name) ? 0 : fail_memory(err);
}

static int add_names(struct gathering *gathering, const struct value *value, struct error *err)
{
    const struct field_config *field = gathering->field;
    struct span_of_text text = span_trimmed((const char *)value->bytes, value->length), name;
    char separator = *field->separator;
    if (value->is_list || !separator)
        separator = value->is_list ? '\n' : name_list_separator(text);
    int result = 0;
    pthread_mutex_lock(&gathering->lock);
    if (field->kind == FIELD_INT && !value->is_list)
        result = add_name(gathering, text, err);
    else
        for (struct name_list list = name_list_of(text, separator);
             result == 0 && name_list_next(&list, &name);)
            result = add_name(gathering, name, err);
    pthread_mutex_unlock(&gathering->lock);
    return result;
}

static int gather_rows(struct gathering *gathering, const struct parquet_rows *rows,
                       struct error *err)
{
    const struct parquet_footer *footer = &rows->footer;
    struct column_match match;
    AUTO_FREE char *constant = NULL;
    TRY(parquet_match_column(&footer->schema, gathering->source->set.paths.items[rows->file],
                             gathering->field->from, &match, err));
    TRY(parquet_partition_text(&match, &constant, err));
    struct parquet_cell cell = { .value = value_of_text(constant ? constant : "") };
    if (match.values < 0 || !footer->rows)
        return footer->rows ? add_names(gathering, &cell.value, err) : 0;
    if (parquet_holds_numbers(&footer->schema.columns[match.values]))
        return fail(err, EBADMSG, "column \"%s\" has numbers here, and names in other files",
                    gathering->field->from);
    struct parquet_cursor *cursor = NULL;
    int result = parquet_cursor_new(footer, (size_t)match.values, 0, false, &cursor, err);
    for (uint32_t row = 0; result == 0 && row < footer->rows; row++)
        if ((result = parquet_cursor_next(cursor, &cell, err)) == 0 && cell.state == CELL_PRESENT)
            result = add_names(gathering, &cell.value, err);
    parquet_cursor_free(cursor);
    return result;
}

static int gather_file(void *argument, size_t file, struct error *err)
{
    struct gathering *gathering = argument;
    const struct fileset *set = &gathering->source->set;
    struct parquet_rows rows;
    int result = parquet_rows_open(&rows, gathering->source,
                                   &(struct input_context){ .set = set, .impatient = true },
                                   (uint32_t)file, err);
    if (result == 0)
        result = gather_rows(gathering, &rows, err);
    parquet_rows_close(&rows);
    return result < 0 ? fileset_blame(set, (uint32_t)file, err) : 0;
}

static int gather_names(const struct source *source, const struct field_config *field,
                        struct strings *names, struct error *err)
{
    struct gathering gathering = { source, field, PTHREAD_MUTEX_INITIALIZER,
                                   class_names_new(names) };
    if (!gathering.names)
        return fail_memory(err);
    int result = parallel_each(source->set.paths.count, parquet_file_threads(source), gather_file,
                               &gathering, err);
    if (result == 0 && !strings_add_all(names, &gathering.names->names))
        result = fail_memory(err);
    class_names_free(gathering.names);
    strings_sort(names);
    return result;
}

static size_t count_numerals(const struct strings *names)
{
    size_t count = 0;
    for (size_t i = 0; i < names->count; i++) {
        int64_t whole;
        double real;
        struct span_of_text name = { names->items[i], strlen(names->items[i]) };
        count += numeral_parse(name, &whole, &real) == WHOLE_NUMERAL;
    }
    return count;
}

/* Settings that have none of the file's names rename its classes. Others say their numbers. */
static int match_labels(const struct class_names *classes, struct wanted_traits *traits,
                        struct error *err)
{
    AUTO_FREE int32_t *numbers = calloc(traits->labels.count, sizeof *numbers);
    bool any = false;
    if (!numbers)
        return fail_memory(err);
    for (size_t i = 0; i < traits->labels.count; i++) {
        const char *name = traits->labels.items[i];
        numbers[i] =
            (int32_t)class_names_find(classes, (struct span_of_text){ name, strlen(name) });
        any |= numbers[i] >= 0;
    }
    if (any && !traits->class_of_label) {
        traits->class_of_label = numbers;
        numbers = NULL;
    }
    return 0;
}

static int name_classes(struct source *source, const struct stream_config *config,
                        struct field_config *field, struct wanted_traits *traits, bool is_chief,
                        struct error *err)
{
    AUTO_STRINGS struct strings gathered = { 0 };
    bool given = is_chief && config->classes.count;
    if (!given && !traits->labels.count) {
        TRY(gather_names(source, field, &gathered, err));
        /* Digits stand for themselves, as they do in a column of numbers. */
        if (!gathered.count ||
            (field->kind == FIELD_INT && count_numerals(&gathered) == gathered.count))
            return 0;
        if (is_chief && config->mode == MODE_EVAL && !stream_config_splits(config))
            notices_add(&source->notices,
                        "classes are numbered by the names in these files alone, so if one is "
                        "missing, labels differ from those in training; give \"classes\"",
                        1, "column \"%s\"", field->from);
    }
    const struct strings *names = given            ? &config->classes
                                  : gathered.count ? &gathered
                                                   : &traits->labels;
    struct class_names *classes = source_name_classes(source, field, names);
    if (!classes ||
        (is_chief && !source->classes.count && !strings_add_all(&source->classes, names)))
        return fail_memory(err);
    classes->numerals_are_names = count_numerals(names) > 0;
    field->is_label = true;
    return given && traits->labels.count ? match_labels(classes, traits, err) : 0;
}

/* The column's traits, if the field takes classes and the column has names for them. */
static struct wanted_traits *named_column(struct parquet_table *table,
                                          const struct field_config *field)
{
    ptrdiff_t place = parquet_wanted_place(table, field->from);
    if (place < 0 || (field->kind != FIELD_INT && field->kind != FIELD_MULTI_HOT))
        return NULL;
    struct wanted_traits *traits = &table->traits[place];
    return traits->is_text || traits->labels.count ? traits : NULL;
}

int parquet_name_classes(struct source *source, struct stream_config *config, struct error *err)
{
    /* The setting `classes` is for the field that is named like a label, or else for the first. */
    const struct field_config *usual = NULL, *first = NULL;
    struct field_config *end = config->fields + config->field_count;
    for (const struct field_config *field = end; field-- > config->fields;) {
        first = named_column(source->state, field) ? field : first;
        if ((field->kind == FIELD_INT || field->kind == FIELD_MULTI_HOT) &&
            (column_is_named_like_labels(field->name) || column_is_named_like_labels(field->from)))
            usual = field;
    }
    const char *chief = usual ? usual->from : first ? first->from : "";
    for (struct field_config *field = config->fields; field < end; field++) {
        struct wanted_traits *traits = named_column(source->state, field);
        if (traits)
            TRY(name_classes(source, config, field, traits, !strcmp(field->from, chief), err));
    }
    return 0;
}
