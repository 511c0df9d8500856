/* What the API's replies hold. The OpenAPI description and the metrics are both made from this. */
#pragma once

struct figure {
    const char *key; /* null ends a table; "*" stands for any key */
    /* A JSON type, or a table's name. After it, '?' allows null, and "[]" makes a list. */
    const char *type;
    const char *help;
    const char *metric; /* its name for Prometheus, or null */
};

extern const struct figure_table {
    const char *name; /* null ends the list */
    const struct figure *figures;
} figure_tables[];

/* Returns null for a name that is no table's. */
const struct figure *figures_named(const char *name);
