#include "io/source/choice.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "io/format/columns.h"
#include "io/source/fields.h"
#include "io/source/numbers.h"
#include "io/source/python.h"

int choice_check(const struct source *source, const struct stream_config *config, struct error *err)
{
    const char *setting = stream_config_splits(config) ? "split" : "sample_weights";
    if (!stream_config_chooses(config))
        return 0;
    if (source->row == &python_format)
        return fail(err, EINVAL,
                    "%s: echod doesn't see inside a Python data set; use torch's Subset or "
                    "WeightedRandomSampler",
                    setting);
    if (source->windows.length)
        return fail(err, EINVAL,
                    "%s: windows of tokens have no labels or columns, and move from pass to pass; "
                    "give each stream files of its own",
                    setting);
    if (source->in_shard_order)
        return fail(err, EINVAL,
                    "%s: it takes reaching any sample at any time, but these shards are read front "
                    "to back; set order to \"global\" if they are uncompressed, or give each "
                    "stream shards of its own",
                    setting);
    return 0;
}

static const struct field_config *label_of(const struct source *source,
                                           const struct stream_config *config)
{
    return source->label_field < 0 ? NULL : &config->fields[source->label_field];
}

static int read_numbers(const struct source *source, const struct field_config *field,
                        double **numbers, struct error *err)
{
    *numbers = calloc(source->samples + 1, sizeof **numbers);
    return *numbers ? source_numbers(source, field, *numbers, err) : fail_memory(err);
}

/* The classes that a stream with the default fields would see, if it saw any. */
static int read_usual_classes(const struct source *source, const struct stream_config *config,
                              const struct index_options *options, double **classes,
                              struct error *err)
{
    /* It borrows the settings' strings. */
    AUTO_FREE struct stream_config *plain = malloc(sizeof *plain);
    if (!plain)
        return fail_memory(err);
    *plain = *config;
    plain->field_count = 0;
    plain->classes = (struct strings){ 0 };
    struct source *usual = NULL;
    int result = source_list(plain, source->set.allow, &usual, err);
    if (result == 0)
        result = source_index(usual, plain, options, err);
    if (result == 0)
        result = fields_complete(usual, plain, err);
    if (result == -EINVAL || result == -ENOENT || result == -EBADMSG)
        result = 0; /* this source has no default fields */
    else if (result == 0 && !usual->in_shard_order && usual->samples == source->samples &&
             label_of(usual, plain))
        result = read_numbers(usual, label_of(usual, plain), classes, err);
    source_free(usual);
    return result;
}

/* Two streams' parts meet unless both go by the same classes, though one may leave out the label.
 */
static int read_split_classes(const struct source *source, const struct stream_config *config,
                              bool unusual, const struct index_options *options, double **classes,
                              struct error *err)
{
    const struct field_config *label = label_of(source, config);
    if (unusual)
        TRY(read_usual_classes(source, config, options, classes, err));
    return label && !*classes ? read_numbers(source, label, classes, err) : 0;
}

/* A sample with no weight is as one that is bad, but can't be found out by drawing it. */
static int check_known(struct source *source, const struct stream_config *config,
                       const struct field_config *field, const double *numbers, struct error *err)
{
    uint64_t unknown = 0, first = 0;
    for (uint64_t i = source->samples; i--;) {
        first = isnan(numbers[i]) ? i : first;
        unknown += isnan(numbers[i]) != 0;
    }
    if (!unknown)
        return 0;
    struct error why;
    source_explain_number(source, field, first, &why);
    if (config->on_error == ON_ERROR_FAIL || 2 * unknown > source->samples)
        return fail(err, EINVAL,
                    "sample_weights: %" PRIu64 " of %" PRIu64
                    " samples have no %s%s; the first: %s",
                    unknown, source->samples, field->kind == FIELD_INT ? "class" : "weight",
                    field->kind == FIELD_INT ? ""
                                             : " (want \"" WEIGHTS_BALANCED
                                               "\", or the name of a column of numbers)",
                    why.message);
    const char *cause = field->kind == FIELD_INT ? "samples with no class are never drawn"
                                                 : "samples with no weight are never drawn";
    notices_add(&source->notices, cause, unknown, "%s", why.message);
    log_warning("%" PRIu64 " %s; the first: %s", unknown, cause, why.message);
    return 0;
}

static int read_balanced(struct source *source, const struct stream_config *config,
                         struct choice_data *data, bool split_is_by_label, struct error *err)
{
    const struct field_config *label = label_of(source, config);
    size_t bytes = source->samples * sizeof *data->weights;
    if (!label)
        return fail(err, EINVAL,
                    "sample_weights: \"" WEIGHTS_BALANCED "\" needs one class for each sample, and "
                    "no field has that; name an int field \"label\", or give the name of a column "
                    "of weights");
    if (!split_is_by_label)
        TRY(read_numbers(source, label, &data->weights, err));
    else if ((data->weights = malloc(bytes)))
        memcpy(data->weights, data->split_classes, bytes);
    else
        return fail_memory(err);
    return check_known(source, config, label, data->weights, err);
}

static int read_column(struct source *source, const struct stream_config *config, double **weights,
                       struct error *err)
{
    const struct field_config *label = label_of(source, config);
    if (label && (!strcmp(label->from, config->sample_weights) ||
                  !strcmp(label->name, config->sample_weights)))
        return fail(err, EINVAL,
                    "sample_weights: \"%s\" has classes, not weights; to draw all classes equally "
                    "often, say \"" WEIGHTS_BALANCED "\"",
                    config->sample_weights);
    AUTO_FREE struct field_config *field = calloc(1, sizeof *field);
    if (!field)
        return fail_memory(err);
    field->kind = FIELD_FLOAT;
    snprintf(field->name, sizeof field->name, "sample_weights");
    snprintf(field->from, sizeof field->from, "%s", config->sample_weights);
    TRY(read_numbers(source, field, weights, err));
    for (uint64_t i = 0; i < source->samples; i++)
        if ((*weights)[i] < 0 || isinf((*weights)[i]))
            return fail(err, EINVAL,
                        "sample_weights: \"%s\" is %g for sample %" PRIu64
                        ", counting from 0; want "
                        "finite numbers from 0",
                        field->from, (*weights)[i], i);
    return check_known(source, config, field, *weights, err);
}

int choice_data_read(struct source *source, const struct stream_config *config, bool own_fields,
                     const struct index_options *options, struct choice_data *data,
                     struct error *err)
{
    bool unusual = own_fields && (source->label_field < 0 ||
                                  !column_is_named_like_labels(label_of(source, config)->from));
    if (stream_config_splits(config))
        TRY(read_split_classes(source, config, unusual, options, &data->split_classes, err));
    if (stream_config_balances(config))
        return read_balanced(source, config, data, data->split_classes && !unusual, err);
    return *config->sample_weights ? read_column(source, config, &data->weights, err) : 0;
}

void choice_data_free(struct choice_data *data)
{
    free(data->split_classes);
    free(data->weights);
}
