#include "io/format/parquet/features.h"

/* Parsed, it takes up to 20 times as much. */
#define MAX_FEATURES_BYTES (16 * MIB)

json_t *features_parse(const struct parquet_footer *footer)
{
    if (!footer->features.length || footer->features.length > MAX_FEATURES_BYTES)
        return NULL;
    json_auto_t *all = json_loadb(footer->features.bytes, footer->features.length, 0, NULL);
    return json_incref(json_object_get(json_object_get(all, "info"), "features"));
}

/* A list is [FEATURE], or an object with a type and its "feature". */
static const json_t *without_lists(const json_t *feature)
{
    for (;;) {
        const json_t *inner = json_is_string(json_object_get(feature, "_type"))
                                  ? json_object_get(feature, "feature")
                                  : json_array_get(feature, 0);
        if (!inner)
            return feature;
        feature = inner;
    }
}

static const json_t *feature_of(const json_t *features, const char *column)
{
    const json_t *whole = json_object_get(features, column);
    if (whole)
        return without_lists(whole);
    for (const char *dot = column; (dot = strchr(dot, '.')); dot++) {
        const json_t *outer = json_object_getn(features, column, (size_t)(dot - column));
        if (outer)
            return feature_of(without_lists(outer), dot + 1);
    }
    return NULL;
}

const char *features_type(const json_t *features, const char *column)
{
    const char *type = json_string_value(json_object_get(feature_of(features, column), "_type"));
    return type ? type : "";
}

bool features_labels(const json_t *features, const char *column, struct strings *labels)
{
    const json_t *names = json_object_get(feature_of(features, column), "names"), *name;
    size_t index;
    json_array_foreach (names, index, name)
        if (!strings_take(labels, json_is_string(name) ? strdup(json_string_value(name))
                                                       : json_dumps(name, JSON_ENCODE_ANY)))
            return false;
    return true;
}
