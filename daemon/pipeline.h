/* A pipeline is all that is fixed about a stream: its settings, its source, the shapes of its
 * fields and the layout of a ring slot. Once built it never changes, so any thread may read it. */
#pragma once
#include "base/stream_config.h"
#include "client/protocol.h"
#include "io/codec/landmarks.h"
#include "io/source.h"
#include "io/value.h"

/* One image field. Fields from the same member share a decode. */
struct view {
    unsigned field, decode;
    int boxes;    /* the field that follows this image, or -1 */
    unsigned cut; /* the operations before `after_crop` */
    int32_t width, height, crop_width, crop_height;
    size_t bytes;
    size_t output_offset, crop_offset; /* within one sample's outputs, and its crops */
};

/* A field that is neither an image nor a number, as the first samples had it. */
struct sized_field {
    struct form form;
    bool ragged, typed;
    size_t largest_bytes, total_bytes;
    size_t capacity; /* in a slot, if its rows are packed */
};

/* Something that a slot has for each row. */
struct column {
    size_t offset, row_bytes;
};

struct pipeline {
    struct stream_config *config;
    struct source *source;
    struct atlas *atlas; /* for each sample's first image; null where it would be of no use */

    struct view views[MAX_FIELDS];
    unsigned view_count;
    unsigned decoded_fields[MAX_FIELDS]; /* for each decode, the first field that needs it */
    unsigned decode_count;
    size_t output_bytes, crop_bytes;
    bool has_crop_point, resizes_after_crop, has_strings;
    struct sized_field sized[MAX_FIELDS];
    size_t probed, probed_bytes;
    char shape_origin[256]; /* the sample whose size the others must have */

    struct welcome_message layout; /* all but what depends on the trainer */
    struct column columns[2 + 2 * MAX_FIELDS];
    unsigned column_count;
    size_t slot_charge; /* the part of a slot that will be touched */
};

/* Takes over the config and the listed source, also on failure, and indexes the source. */
int pipeline_new(struct stream_config *config, struct source *source,
                 const struct index_options *options, struct pipeline **out, struct error *err);
void pipeline_free(struct pipeline *pipeline);

/* The point at which a read's echoes really start: a point that the stream lacks acts as the next.
 */
enum echo_point pipeline_point(const struct pipeline *pipeline, enum echo_point point);
int pipeline_check_shape(const struct pipeline *pipeline, const struct view *view, int32_t width,
                         int32_t height, struct error *err);
int pipeline_check_form(const struct pipeline *pipeline, unsigned field, const struct value *value,
                        struct error *err);
/* A sample's bytes, as far as that is known without reading. */
size_t pipeline_mean_bytes(const struct pipeline *pipeline);
/* Tries some samples, to find the fields' shapes. */
int pipeline_probe(struct pipeline *pipeline, struct error *err);
/* Checks that the source can fill one step on every rank. */
int pipeline_check_world(const struct pipeline *pipeline, uint32_t world_size, struct error *err);

/* Whether its value is a run of bytes that has to be kept for echoes, as a string's is. */
static inline bool field_is_string(const struct field_config *field)
{
    return field->kind >= FIELD_TEXT || *field->of;
}
