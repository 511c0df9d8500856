/* Finds a stream's fields among the columns of a table, by their types and usual names. */
#pragma once
#include "base/error.h"
#include "config/stream_config.h"

enum column_type {
    COLUMN_OTHER,
    COLUMN_IMAGE, /* image files, or their paths or URLs */
    COLUMN_BYTES,
    COLUMN_TEXT,
    COLUMN_INTEGER,
    COLUMN_REAL,
    COLUMN_NUMBERS, /* a list of them */
    COLUMN_NAMES,   /* a list of strings */
};

struct table_column {
    const char *name;
    enum column_type type;
    bool has_classes; /* the file names its classes, or its values are few */
};

/* Gives a config without fields the usual ones. In one with fields, it makes each `from` the very
 * name of a column, but for "__key__" and fields with a `folder`. Messages list the columns, and
 * don't name the file. */
int columns_choose(const struct table_column *all, size_t count, struct stream_config *config,
                   struct error *err);
/* Does that for one field, whatever its `from` and `folder`. */
int columns_adapt(const struct table_column *all, size_t count, struct field_config *field,
                  struct error *err);
/* The place of the column that `name` means, or -1. */
int columns_find(const struct table_column *columns, size_t count, const char *name);
/* Whether it is a usual name for a sample's class, such as "label", "json.class" or "cls;id". */
bool column_is_named_like_labels(const char *name);
