/* What `split` and `sample_weights` need to know of each sample. */
#pragma once
#include "io/source/source.h"

/* Fails where the settings choose among samples, and this source doesn't allow that. Some of it is
 * known once the source is listed, and the rest once it is indexed. */
int choice_check(const struct source *source, const struct stream_config *config,
                 struct error *err);

/* Starts zeroed. Each array has a number for each sample, which is NAN where that is unknown. */
struct choice_data {
    double *split_classes; /* null without a split, or if the samples have no classes */
    double *weights;       /* null without sample_weights. For "balanced", the classes */
};

/* For a source whose fields are complete. `own_fields` says that the settings had listed them. */
int choice_data_read(struct source *source, const struct stream_config *config, bool own_fields,
                     const struct index_options *options, struct choice_data *data,
                     struct error *err);
void choice_data_free(struct choice_data *data);
