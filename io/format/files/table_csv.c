#include <csv.h>
#include <stdio.h>

#include "base/text.h"
#include "io/format/files/table_text.h"
#include "io/format/folder.h"

enum { LINES_FOR_DELIMITER = 32, NO_QUOTE = '\0' };

struct parsing {
    struct cells *cells;
    struct notices *notices;
    struct error *err;
    int result;
    size_t line, row_line;
    bool has_broken_cell; /* one with a line break */

    struct strings row, header;
    unsigned columns[MAX_COLUMNS]; /* for each of the file's, the table's */
    size_t column_count, header_filled;
};

bool table_names_image(struct span_of_text cell)
{
    char ending[8];
    const char *query =
        memmem(cell.at, cell.length, "://", 3) ? memchr(cell.at, '?', cell.length) : NULL;
    size_t length = query ? (size_t)(query - cell.at) : cell.length,
           kept = MIN(length, sizeof ending - 1);
    *(char *)mempcpy(ending, cell.at + length - kept, kept) = '\0';
    return folder_is_image_name(ending) || text_ends(ending, ".gif");
}

static struct span_of_text span_of(const char *text)
{
    return (struct span_of_text){ text, strlen(text) };
}

static size_t line_bytes(const char *text)
{
    size_t length = strcspn(text, "\r\n");
    return length + (text[length] == '\r' && text[length + 1] == '\n' ? 2 : text[length] != '\0');
}

/* The candidate that the most of the first lines have equally often. A space counts only in lines
 * such as "a.jpg 3". */
static char find_delimiter(const char *text)
{
    char best = ',';
    size_t most = 0;
    for (const char *candidate = "\t,;|"; *candidate; candidate++) {
        size_t counts[LINES_FOR_DELIMITER] = { 0 }, lines = 0, agreeing = 0;
        bool quoted = false;
        for (const char *at = text; *at && lines < COUNT_OF(counts); at++) {
            quoted ^= *at == '"' && *candidate != '\t';
            counts[lines] += !quoted && *at == *candidate;
            lines += !quoted && (*at == '\n' || (*at == '\r' && at[1] != '\n'));
        }
        const size_t *first = counts;
        while (first < counts + COUNT_OF(counts) - 1 && !*first)
            first++;
        for (size_t i = 0; *first && i < COUNT_OF(counts); i++)
            agreeing += counts[i] == *first;
        /* The header decides, where the rows have lists of names such as "a|b". */
        agreeing += counts[0] ? LINES_FOR_DELIMITER : 0;
        if (agreeing > most) {
            most = agreeing;
            best = *candidate;
        }
    }
    size_t word = strcspn(text, " \r\n");
    return most <= LINES_FOR_DELIMITER && text[word] == ' ' &&
                   table_names_image((struct span_of_text){ text, word })
               ? ' '
               : best;
}

static int take_header(struct parsing *parsing)
{
    const struct strings *row = &parsing->row;
    bool is_data = false;
    for (size_t i = 0; i < row->count; i++)
        is_data |= table_names_image(span_of(row->items[i]));
    if (row->count > MAX_COLUMNS)
        return fail(parsing->err, EFBIG, "more than the %d columns that a table may have",
                    MAX_COLUMNS);
    for (size_t i = 0; i < row->count; i++) {
        char number[32];
        snprintf(number, sizeof number, "%zu", i + 1);
        struct span_of_text name = span_trimmed(row->items[i], strlen(row->items[i]));
        if (!is_data && !name.length)
            snprintf(number, sizeof number, "Unnamed: %zu", i);
        int column = cells_column(parsing->cells, is_data || !name.length ? span_of(number) : name,
                                  parsing->err);
        TRY(column);
        for (size_t earlier = 0; earlier < i; earlier++)
            if (parsing->columns[earlier] == (unsigned)column)
                return fail(
                    parsing->err, EBADMSG,
                    "two columns are named \"%s\"; the first line must give each its own name",
                    row->items[i]);
        parsing->columns[i] = (unsigned)column;
    }
    parsing->column_count = row->count;
    return is_data || strings_add_all(&parsing->header, row) ? is_data : fail_memory(parsing->err);
}

static bool repeats_header(const struct parsing *parsing)
{
    size_t same = 0;
    while (same < MIN(parsing->header.count, parsing->row.count) &&
           !strcmp(parsing->header.items[same], parsing->row.items[same]))
        same++;
    return same > 1 && same == parsing->header.count;
}

static int take_row(struct parsing *parsing)
{
    const struct strings *row = &parsing->row;
    size_t filled = row->count;
    while (filled && !*row->items[filled - 1])
        filled--;
    if (!filled)
        return 0;
    int is_data = parsing->column_count ? 1 : take_header(parsing);
    if (is_data <= 0) {
        parsing->header_filled = filled;
        return is_data;
    }
    if (repeats_header(parsing)) {
        notices_add(parsing->notices, "rows that repeat the header are skipped", 1, "line %zu",
                    parsing->row_line);
        return 0;
    }
    if (filled > 1 && parsing->header_filled == 1)
        return fail(parsing->err, EBADMSG,
                    "it has %zu values, but the first row has only \"%.60s\"; a table starts with "
                    "the names of its columns, and has no title",
                    filled, parsing->header.items[0]);
    if (row->count < parsing->column_count || filled > parsing->column_count)
        return fail(parsing->err, EBADMSG,
                    "it has %zu cells, but the first row, which begins \"%.60s\", has %zu; a table "
                    "has no title, comments or totals, and a cell with a delimiter needs quotes",
                    row->count, parsing->header.count ? parsing->header.items[0] : "",
                    parsing->column_count);
    for (size_t i = 0; i < parsing->column_count; i++)
        TRY(cells_add(parsing->cells,
                      (struct cell){ parsing->columns[i], CELL_TEXT, span_of(row->items[i]) },
                      parsing->err));
    return cells_end_row(parsing->cells, parsing->err);
}

static void on_cell(void *text, size_t length, void *argument)
{
    struct parsing *parsing = argument;
    parsing->has_broken_cell |= length && memchr(text, '\n', length);
    if (parsing->result == 0 && !strings_take(&parsing->row, strndup(length ? text : "", length)))
        parsing->result = fail_memory(parsing->err);
}

static void on_row(int terminator, void *argument)
{
    (void)terminator;
    struct parsing *parsing = argument;
    if (parsing->result == 0)
        parsing->result = take_row(parsing);
    strings_free(&parsing->row);
    if (parsing->result == 0)
        parsing->row_line = 0;
}

static void feed(struct parsing *parsing, struct csv_parser *parser, const char *text)
{
    bool parsed = true;
    for (size_t length; *text && parsed && parsing->result == 0; text += length) {
        length = line_bytes(text);
        parsing->line++;
        if (!parsing->row_line && !strchr("\r\n", *text))
            parsing->row_line = parsing->line;
        parsed = csv_parse(parser, text, length, on_cell, on_row, parsing) == length;
    }
    if (parsing->result < 0 || (parsed && csv_fini(parser, on_cell, on_row, parsing) == 0))
        return;
    parsing->result = csv_error(parser) == CSV_EPARSE
                          ? fail(parsing->err, EBADMSG,
                                 "a quotation mark is out of place or never closed; a cell that "
                                 "has one must be in quotes, with that mark doubled")
                          : fail_memory(parsing->err);
}

/* Returns 1 if a cell runs over several lines. */
static int parse(const char *text, size_t first_line, char delimiter, char quote,
                 struct cells *cells, struct notices *notices, struct error *err)
{
    struct csv_parser parser;
    AUTO_FREE struct parsing *parsing = calloc(1, sizeof *parsing);
    if (!parsing || csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI) != 0)
        return fail_memory(err);
    parsing->cells = cells;
    parsing->notices = notices;
    parsing->err = err;
    parsing->line = first_line - 1;
    csv_set_delim(&parser, (unsigned char)delimiter);
    csv_set_quote(&parser, (unsigned char)quote);
    csv_set_blk_size(&parser, MIB);
    feed(parsing, &parser, text);
    csv_free(&parser);
    strings_free(&parsing->row);
    strings_free(&parsing->header);
    return parsing->result < 0
               ? fail(err, err->code, "line %zu: %s", parsing->row_line, err->message)
               : parsing->has_broken_cell;
}

/* Tab-separated files are often written with no quoting, so that a mark is just a character. */
static char find_quote(const char *text, char delimiter)
{
    struct cells scrap = { 0 };
    struct notices unused = { 0 };
    struct error err;
    bool plain = delimiter == '\t' && strchr(text, '"') &&
                 parse(text, 1, delimiter, '"', &scrap, &unused, &err) != 0;
    cells_free(&scrap);
    plain = plain && parse(text, 1, delimiter, NO_QUOTE, &scrap, &unused, &err) == 0;
    cells_free(&scrap);
    notices_free(&unused);
    return plain ? NO_QUOTE : '"';
}

int table_parse_csv(struct span_of_text text, struct cells *cells, struct notices *notices,
                    struct error *err)
{
    /* Excel's way to name the delimiter. */
    bool named = text.length > 5 && text_begins(text.at, "sep=") && strchr("\r\n", text.at[5]);
    const char *rows = text.at + (named ? line_bytes(text.at) : 0);
    char delimiter = (char)(named ? text.at[4] : find_delimiter(rows + strspn(rows, "\r\n")));
    return MIN(parse(rows, 1 + named, delimiter, find_quote(rows, delimiter), cells, notices, err),
               0);
}
