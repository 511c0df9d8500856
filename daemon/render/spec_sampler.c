/* Makes the sampler that a stream's settings ask for. */
#include <inttypes.h>
#include <math.h>

#include "daemon/render/spec.h"
#include "io/source/choice.h"

static int weigh(struct stream_spec *spec, double *weights, struct error *err)
{
    const struct stream_config *config = spec->config;
    uint64_t places = spec->sampler->places;
    /* A part lists its samples in rising order, so their weights can move down in place. */
    for (uint64_t place = 0; place < places; place++)
        weights[place] = weights[sampler_sample(spec->sampler, (struct pass_sample){ 0, place })];
    if (stream_config_balances(config) && sampler_balance(weights, places) < 0)
        return fail_memory(err);
    bool any = false;
    for (uint64_t place = 0; place < places; place++) {
        weights[place] = isnan(weights[place]) ? 0 : weights[place];
        any |= weights[place] > 0;
    }
    if (!any)
        return fail(err, EINVAL, "sample_weights: every sample%s has the weight 0",
                    stream_config_splits(config) ? " of this split" : "");
    spec->sampler = sampler_weighted(spec->sampler, weights, (uint64_t)config->seed);
    return spec->sampler ? 0 : fail_memory(err);
}

static int make(struct stream_spec *spec, const struct choice_data *data, struct error *err)
{
    const struct stream_config *config = spec->config;
    uint64_t samples = spec->source->samples;
    bool splits = stream_config_splits(config);
    spec->sampler = splits
                        ? sampler_split(samples, data->split_classes, (uint64_t)config->split_seed,
                                        config->split.from, config->split.to)
                        : sampler_all(samples);
    if (!spec->sampler)
        return fail_memory(err);
    if (splits && !spec->sampler->places)
        return fail(err, EINVAL,
                    "split: none of the %" PRIu64 " samples falls in [%g, %g]; widen it", samples,
                    config->split.from, config->split.to);
    return data->weights ? weigh(spec, data->weights, err) : 0;
}

int spec_make_sampler(struct stream_spec *spec, bool own_fields,
                      const struct index_options *options, struct error *err)
{
    struct choice_data data = { 0 };
    int result = choice_check(spec->source, spec->config, err);
    if (result == 0)
        result = choice_data_read(spec->source, spec->config, own_fields, options, &data, err);
    if (result == 0)
        result = make(spec, &data, err);
    choice_data_free(&data);
    return result;
}
