#include "io/format/files/table_classes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <strings.h>

#include "base/random.h"
#include "base/text.h"
#include "io/format/files/table_text.h"
#include "io/sample/labels.h"

enum { SURVEYED_ROWS = 1024, FEW_CLASSES = 32, MAX_CLASSES = 1000000 };

static bool is_among(struct span_of_text text, const char *const *words)
{
    while (*words &&
           (strlen(*words) != text.length || strncasecmp(*words, text.at, text.length) != 0))
        words++;
    return *words;
}

bool table_is_gap(struct span_of_text cell)
{
    return is_among(cell, (const char *const[]){ "", "NA", "N/A", "#N/A", "NaN", "null", "None",
                                                 "<NA>", NULL });
}

static struct span_of_text trimmed(struct cell cell)
{
    return span_trimmed(cell.text.at, cell.text.length);
}

static bool is_bracketed(struct span_of_text text)
{
    return text.length > 1 && text.at[0] == '[' && text.at[text.length - 1] == ']';
}

static bool has_only(struct span_of_text text, const char *characters)
{
    size_t at = 0;
    while (at < text.length && text.at[at] && strchr(characters, text.at[at]))
        at++;
    return at == text.length;
}

static enum column_type type_of(struct cell cell)
{
    int64_t whole;
    double real;
    struct span_of_text text = trimmed(cell);
    enum numeral numeral = numeral_parse(text, &whole, &real);
    if (numeral)
        return numeral == WHOLE_NUMERAL ? COLUMN_INTEGER : COLUMN_REAL;
    if (is_bracketed(text) && (cell.kind != CELL_JSON || !memchr(text.at, '{', text.length)))
        return has_only(text, "[]0123456789.,+-eE \n") ? COLUMN_NUMBERS : COLUMN_NAMES;
    if (cell.kind == CELL_JSON)
        return COLUMN_OTHER;
    return table_names_image(text) ? COLUMN_IMAGE : COLUMN_TEXT;
}

struct survey {
    size_t of_type[COLUMN_NAMES + 1], filled, urls;
};

static enum column_type verdict(const struct survey *survey, const char *name)
{
    const size_t *count = survey->of_type;
    /* A row number, as pandas writes it, is no candidate for anything. */
    if (!survey->filled || text_begins(name, "Unnamed: "))
        return COLUMN_OTHER;
    if (2 * count[COLUMN_IMAGE] > survey->filled ||
        (2 * survey->urls > survey->filled && strcasestr(name, "url") &&
         (strlen(name) == 3 || strcasestr(name, "im"))))
        return COLUMN_IMAGE;
    if (count[COLUMN_INTEGER] + count[COLUMN_REAL] == survey->filled)
        return count[COLUMN_REAL] ? COLUMN_REAL : COLUMN_INTEGER;
    if (2 * (count[COLUMN_NUMBERS] + count[COLUMN_NAMES]) > survey->filled)
        return count[COLUMN_NAMES] ? COLUMN_NAMES : COLUMN_NUMBERS;
    return count[COLUMN_OTHER] ? COLUMN_OTHER : COLUMN_TEXT;
}

static size_t surveyed_row(const struct cells *cells, size_t i)
{
    return i * cells->row_count / MIN(cells->row_count, (size_t)SURVEYED_ROWS);
}

/* Text that repeats, or is one word, is a class. With "|" or ";" it is a list of them. */
static int look_for_classes(const struct cells *cells, unsigned place, struct table_column *column,
                            struct error *err)
{
    struct class_names *seen = class_names_new(&(struct strings){ 0 });
    size_t rows = MIN(cells->row_count, (size_t)SURVEYED_ROWS), phrases = 0, lists = 0;
    bool stored = seen;
    for (size_t i = 0; stored && i < rows; i++) {
        struct span_of_text text = trimmed(cells_get(cells, surveyed_row(cells, i), place));
        phrases += memchr(text.at, ' ', text.length) != NULL;
        lists += strpbrk(text.at, "|;") != NULL;
        stored = class_names_add(seen, text);
    }
    column->has_classes =
        stored && (2 * seen->names.count <= rows || (!phrases && seen->names.count <= FEW_CLASSES));
    if (lists && (column_is_named_like_labels(column->name) || (column->has_classes && !phrases)))
        column->type = COLUMN_NAMES;
    class_names_free(seen);
    return stored ? 0 : fail_memory(err);
}

int table_survey(const struct cells *cells, struct table_column *columns, struct error *err)
{
    size_t count = cells->columns.names.count, texts = 0;
    AUTO_FREE struct survey *surveys = calloc(count + 1, sizeof *surveys);
    if (!surveys)
        return fail_memory(err);
    struct cell cell;
    for (size_t i = 0; i < MIN(cells->row_count, (size_t)SURVEYED_ROWS); i++) {
        for (size_t at = cells->rows[surveyed_row(cells, i)]; cells_next(cells, &at, &cell);) {
            struct survey *survey = &surveys[cell.column];
            if (table_is_gap(trimmed(cell)))
                continue;
            survey->filled++;
            survey->of_type[type_of(cell)]++;
            survey->urls +=
                text_begins(cell.text.at, "http://") || text_begins(cell.text.at, "https://");
        }
    }
    for (unsigned i = 0; i < count; i++) {
        const char *name = cells->columns.names.items[i];
        bool is_id =
            !strcasecmp(name, "id") || !strcasecmp(name, "index") || !strcasecmp(name, "idx");
        enum column_type type = verdict(&surveys[i], name);
        columns[i] = (struct table_column){ name, type, type != COLUMN_TEXT && !is_id };
        /* Each look goes through whole rows, which would be slow for thousands of columns. */
        if (type == COLUMN_TEXT && !is_id && texts++ < FEW_CLASSES)
            TRY(look_for_classes(cells, i, &columns[i], err));
    }
    return 0;
}

/* "1.200" is 1200 in much of the world. */
static bool may_group_thousands(struct span_of_text text)
{
    return text.length >= 5 && text.length <= 7 && text.at[0] != '0' &&
           text.at[text.length - 4] == '.' && has_only(text, "0123456789.");
}

void table_doubt_fractions(const struct cells *cells, const char *name, struct notices *notices)
{
    int column = cells_find(cells, name);
    struct span_of_text doubtful = { 0 };
    size_t wholes = 0, doubts = 0;
    for (size_t row = 0; column >= 0 && row < cells->row_count; row++) {
        struct span_of_text text = trimmed(cells_get(cells, row, (unsigned)column));
        int64_t whole;
        double real;
        enum numeral numeral = table_is_gap(text) ? NO_NUMERAL : numeral_parse(text, &whole, &real);
        wholes += numeral == WHOLE_NUMERAL;
        if (!numeral || numeral == WHOLE_NUMERAL)
            continue;
        if (isfinite(real) && !may_group_thousands(text))
            return;
        doubtful = doubts++ ? doubtful : text;
    }
    if (wholes && doubts)
        notices_add(notices,
                    "cells turn a column of whole numbers into floats; mend them, or take the "
                    "column as \"float\" in \"fields\"",
                    doubts, "\"%.*s\" in \"%s\"", (int)doubtful.length, doubtful.at, name);
}

/* The distinct values of a field's column. */
struct values {
    struct class_names *distinct;
    size_t numerals, words; /* how often they occur; gaps count as neither */
    bool are_names;
    int images;
    int64_t largest;
    size_t list_length; /* that all rows have, if they hold only shares from 0 to 1; else 0 */
    char odd[64];       /* a word among numbers */
};

static char find_separator(const struct cells *cells, unsigned column,
                           const struct class_names *given)
{
    static const char order[] = "|;, ";
    const char *best = order + strlen(order);
    for (size_t row = 0; row < cells->row_count; row++) {
        struct span_of_text text = trimmed(cells_get(cells, row, column));
        const char *found = strchr(order, name_list_separator(text));
        if (found && found < best && !is_bracketed(text) && class_names_find(given, text) < 0)
            best = found;
    }
    return *(*best ? best : "\n");
}

static bool note_value(struct values *values, struct span_of_text text, bool *is_share)
{
    int64_t whole;
    double real;
    enum numeral numeral = table_is_gap(text) ? NO_NUMERAL : numeral_parse(text, &whole, &real);
    /* "0,5" and "12%" are numbers that were written another way, and no names. */
    bool numeric = numeral || (text.length && has_only(text, "0123456789,.%+- ") &&
                               !memchr(text.at, '-', text.length));
    values->numerals += numeric;
    values->words += !numeric && !table_is_gap(text);
    if (numeral == WHOLE_NUMERAL)
        values->largest = MAX(values->largest, whole);
    else if (!numeral && !table_is_gap(text) && !*values->odd)
        text_append(values->odd, sizeof values->odd, "%.*s",
                    (int)MIN(text.length, sizeof values->odd), text.at);
    *is_share &= numeral && real >= 0 && real <= 1;
    return !text.length || class_names_add(values->distinct, text);
}

static int gather(const struct cells *cells, unsigned column, const struct field_config *field,
                  struct values *values, struct error *err)
{
    bool several = field->kind == FIELD_MULTI_HOT || *field->of, shares = true;
    for (size_t row = 0; row < cells->row_count; row++) {
        const char *image =
            values->images < 0 ? "" : cells_get(cells, row, (unsigned)values->images).text.at;
        if (*image && !strpbrk(image, "./"))
            continue;
        struct span_of_text text = trimmed(cells_get(cells, row, column)), name;
        struct name_list names = name_list_of(text, *(*field->separator ? field->separator : "\n"));
        size_t length = 0;
        bool stored = several || is_bracketed(text) || note_value(values, text, &shares);
        for (; stored && (several || is_bracketed(text)) && name_list_next(&names, &name); length++)
            stored = note_value(values, name, &shares);
        if (!stored)
            return fail_memory(err);
        shares &= is_bracketed(text) && (!row || length == values->list_length);
        values->list_length = shares ? length : 0;
    }
    return 0;
}

static int number_classes(const struct field_config *field, const struct values *values,
                          struct strings *names, struct error *err)
{
    /* Lists such as [0] and [1] are of classes, and [0, 1, 0] has a share for each. */
    int64_t count = values->list_length > 1
                        ? (int64_t)values->list_length
                        : MIN(values->largest, (int64_t)MAX_CLASSES * 2) + field->offset + 1;
    if (count < 1 || count > MAX_CLASSES)
        return fail(err, EINVAL,
                    "fields.%s: its largest label is %" PRId64
                    ", and multi_hot takes 1 to %d classes; list them in \"classes\"",
                    field->name, values->largest, MAX_CLASSES);
    for (int64_t i = 0; i < count; i++)
        if (!strings_take(names, text_format("%" PRId64, i)))
            return fail_memory(err);
    return 0;
}

/* What is left of a name without case, separators, and the ways to write an accented or a wide
 * Latin letter. `out` has room for the name. */
static size_t skeleton_of(const char *name, char *out)
{
    size_t length = 0;
    for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
        unsigned letter = *at;
        if (*at == 0xef && (at[1] == 0xbc || at[1] == 0xbd) && at[2]) { /* U+FF00 and on */
            letter = ' ' + (at[1] & 1U) * 64 + (at[2] & 63U);
            at += 2;
        } else if (((*at >= 0xc3 && *at <= 0xc5) || *at == 0xcc) && at[1]) {
            length -= *at++ == 0xcc && length; /* a combining mark takes its letter with it */
            letter = '?';
        }
        if (!strchr(" ._-", (int)letter))
            out[length++] = (char)tolower((int)letter);
    }
    return length;
}

static int note_doubtful_names(struct source *source, const struct strings *names,
                               struct error *err)
{
    struct map firsts = { 0 };
    bool stored = true;
    for (size_t i = 0; stored && i < names->count; i++) {
        char *name = names->items[i];
        AUTO_FREE char *skeleton = calloc(strlen(name) + 1, 1);
        uint64_t key = skeleton && skeleton_of(name, skeleton) ? random_key_text(0, skeleton) : i;
        const char *first = map_get(&firsts, key);
        stored = skeleton && (first || map_put(&firsts, key, name));
        if (first)
            notices_add(&source->notices,
                        "class names differ only in how they are written, and are taken as "
                        "different classes",
                        1, "\"%s\" and \"%s\"", first, name);
        if (strcasecmp(name, "none") != 0 &&
            table_is_gap((struct span_of_text){ name, strlen(name) }))
            notices_add(&source->notices,
                        "names that may stand for a missing label are taken as classes; empty "
                        "those cells if they do",
                        1, "\"%s\"", name);
    }
    map_free(&firsts);
    return stored ? 0 : fail_memory(err);
}

/* "a b", where "a" and "b" are classes too, is most likely both of them. */
static void note_combined_names(struct source *source, const struct class_names *classes)
{
    for (size_t i = 0; i < classes->names.count; i++) {
        struct span_of_text whole = { classes->names.items[i], strlen(classes->names.items[i]) },
                            part;
        size_t parts = 0, known = 0;
        for (struct name_list list = name_list_of(whole, name_list_separator(whole));
             name_list_next(&list, &part); parts++)
            known += class_names_find(classes, part) >= 0;
        if (parts > 1 && known == parts)
            notices_add(&source->notices,
                        "class names that are made of other classes' names are taken as classes of "
                        "their own; for several labels, take the field as multi_hot",
                        1, "\"%s\"", whole.at);
    }
}

static int name_classes(struct source *source, const struct field_config *field,
                        const struct values *values, struct strings *names, struct error *err)
{
    static const char *const truths[][2] = { { "False", "True" },
                                             { "false", "true" },
                                             { "FALSE", "TRUE" } };
    if (!values->are_names && values->numerals >= values->words)
        return fail(err, EINVAL,
                    "the column \"%s\" has numbers, and also \"%s\"; mend that cell, or if all are "
                    "names, list them in \"classes\"",
                    field->from, values->odd);
    /* A part of a table may have only one of the two. */
    for (size_t i = 0; values->distinct->names.count == 1 && i < COUNT_OF(truths); i++)
        if (!strcmp(values->distinct->names.items[0], truths[i][1]) &&
            !strings_add(names, truths[i][0]))
            return fail_memory(err);
    if (!strings_add_all(names, &values->distinct->names))
        return fail_memory(err);
    strings_sort(names);
    note_combined_names(source, values->distinct);
    return note_doubtful_names(source, names, err);
}

static bool has_all(const struct class_names *given, const struct class_names *distinct)
{
    for (size_t i = 0; i < distinct->names.count; i++) {
        struct span_of_text name = { distinct->names.items[i], strlen(distinct->names.items[i]) };
        if (!table_is_gap(name) && class_names_find(given, name) < 0)
            return false;
    }
    return true;
}

static int choose_classes(struct source *source, struct field_config *field,
                          const struct class_names *given, const struct values *values,
                          struct error *err)
{
    AUTO_STRINGS struct strings names = { 0 };
    bool named = *values->odd || values->are_names, is_given = given->names.count;
    if (is_given && !strings_add_all(&names, &given->names))
        return fail_memory(err);
    if (!is_given && named)
        TRY(name_classes(source, field, values, &names, err));
    else if (!is_given && field->kind == FIELD_MULTI_HOT)
        TRY(number_classes(field, values, &names, err));
    if (!names.count)
        return 0;
    struct class_names *classes = source_name_classes(source, field, &names);
    if (!classes)
        return fail_memory(err);
    classes->lists_are_shares = field->kind == FIELD_MULTI_HOT && values->list_length > 1 &&
                                values->list_length == names.count;
    if (field->kind == FIELD_MULTI_HOT && values->list_length > 2 && !classes->lists_are_shares)
        return fail(
            err, EINVAL,
            "the column \"%s\" has lists of %zu values from 0 to 1, but \"classes\" has %zu names",
            field->from, values->list_length, names.count);
    classes->numerals_are_names =
        is_given ? !field->offset && has_all(given, values->distinct) : named;
    return 0;
}

static int find_classes(const struct cells *cells, struct source *source,
                        struct field_config *field, const struct strings *names,
                        struct table_hints hints, struct error *err)
{
    unsigned column = (unsigned)cells_find(cells, field->from);
    struct class_names *given = class_names_new(names);
    struct values values = { .distinct = class_names_new(&(struct strings){ 0 }),
                             .largest = -1,
                             .are_names = hints.names == (int)column,
                             .images = hints.images };
    int result = given && values.distinct ? 0 : fail_memory(err);
    if (result == 0 && field->kind == FIELD_MULTI_HOT && !*field->separator)
        *field->separator = find_separator(cells, column, given);
    if (result == 0)
        result = gather(cells, column, field, &values, err);
    if (result == 0)
        result = choose_classes(source, field, given, &values, err);
    class_names_free(given);
    class_names_free(values.distinct);
    return result;
}

static bool takes_classes(const struct cells *cells, const struct field_config *field)
{
    return (field->kind == FIELD_INT || field->kind == FIELD_MULTI_HOT) && !field->file &&
           cells_find(cells, field->from) >= 0;
}

/* The field that the setting `classes` is about. */
static int find_label(const struct cells *cells, const struct stream_config *config)
{
    int first = -1;
    for (unsigned i = 0; i < config->field_count; i++) {
        const struct field_config *field = &config->fields[i];
        if (!takes_classes(cells, field))
            continue;
        if (column_is_named_like_labels(field->name) || column_is_named_like_labels(field->from))
            return (int)i;
        first = first < 0 ? (int)i : first;
    }
    return first;
}

int table_find_classes(const struct cells *cells, struct table_hints hints, struct source *source,
                       struct stream_config *config, struct error *err)
{
    int label = find_label(cells, config);
    for (int i = 0; i < (int)config->field_count; i++)
        if (takes_classes(cells, &config->fields[i]))
            TRY(find_classes(cells, source, &config->fields[i],
                             i == label ? &config->classes : &(struct strings){ 0 }, hints, err));
    if (label < 0 || !config->fields[label].classes)
        return 0;
    config->fields[label].is_label = true;
    return source->classes.count ||
                   strings_add_all(&source->classes, &config->fields[label].classes->names)
               ? 0
               : fail_memory(err);
}
