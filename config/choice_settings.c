#include "config/choice_settings.h"

#include <string.h>

#include "config/json_text.h"

static int parse_split(const struct setting *setting, json_t *value, void *out, const char *path,
                       struct error *err)
{
    struct fractions *split = out;
    (void)setting;
    if (json_is_string(value))
        return setting_refuse(path, value, err,
                              "two fractions, such as [0, 0.9] and for the rest [0.9, 1]; a part "
                              "that has a name is chosen by its files, in \"source\"");
    bool numbers = json_array_size(value) == 2 &&
                   setting_to_number(json_array_get(value, 0), &split->from) &&
                   setting_to_number(json_array_get(value, 1), &split->to);
    /* So a cut that was computed, such as 3 * 0.1, is the one that was typed elsewhere. */
    *split = (struct fractions){ setting_round(split->from), setting_round(split->to) };
    if (!numbers || !(0 <= split->from && split->from < split->to && split->to <= 1))
        return setting_refuse(path, value, err,
                              "where the part begins and ends, as rising fractions from 0 to 1, "
                              "such as [0, 0.9] and for the rest [0.9, 1]");
    return 0;
}

static json_t *show_split(const struct setting *setting, const void *in)
{
    const struct fractions *split = in;
    (void)setting;
    return split->to > 0
               ? json_pack("[oo]", json_text_number(split->from), json_text_number(split->to))
               : json_null();
}

const struct setting_type setting_split = {
    parse_split, show_split,
    "{\"type\": \"array\", \"minItems\": 2, \"maxItems\": 2, "
    "\"items\": {\"type\": \"number\", \"minimum\": 0, \"maximum\": 1}}",
    NULL
};

static int parse_weights(const struct setting *setting, json_t *value, void *out, const char *path,
                         struct error *err)
{
    size_t length = json_string_length(value);
    (void)setting;
    if (!length || length >= NAME_BYTES)
        return setting_refuse(path, value, err,
                              "\"" WEIGHTS_BALANCED "\", or the name of a column that has a "
                              "weight for each sample");
    memcpy(out, json_string_value(value), length + 1);
    return 0;
}

static json_t *show_weights(const struct setting *setting, const void *in)
{
    return setting_text.show(setting, in);
}

const struct setting_type setting_sample_weights = { parse_weights, show_weights,
                                                     "{\"type\": \"string\", \"minLength\": 1}",
                                                     NULL };

int choice_settings_check(const struct stream_config *config, struct error *err)
{
    if (config->mode == MODE_EVAL && *config->sample_weights)
        return fail(err, EINVAL,
                    "sample_weights: an evaluation gives every sample once; leave it out");
    if (config->split_seed && !stream_config_splits(config))
        return fail(err, EINVAL,
                    "split_seed: it chooses the samples of a split; set \"split\" too");
    return 0;
}
