/* A pipeline is all that is fixed about a stream: its settings, its source, the shapes of its
 * fields and the layout of a ring slot. Once built it never changes, so any thread may read it. */
#pragma once
#include "base/stream_config.h"
#include "client/protocol.h"
#include "io/source.h"

/* One image field. Fields from the same member share a decode. */
struct view {
    unsigned field, decode;
    unsigned cut; /* the operations before `after_crop` */
    int32_t width, height, crop_width, crop_height;
    size_t bytes;
    size_t output_offset, crop_offset; /* within one sample's outputs, and its crops */
};

/* Something that a slot has for each row. */
struct column {
    size_t offset, row_bytes;
};

struct pipeline {
    struct stream_config *config;
    struct source *source;

    struct view views[MAX_FIELDS];
    unsigned view_count;
    unsigned decoded_fields[MAX_FIELDS]; /* for each decode, the first field that needs it */
    unsigned decode_count;
    size_t output_bytes, crop_bytes;
    bool has_crop_point, resizes_after_crop, has_strings;
    char shape_origin[256]; /* the sample whose size the others must have */

    struct welcome_message layout; /* all but what depends on the trainer */
    struct column columns[2 + 2 * MAX_FIELDS];
    unsigned column_count;
    size_t string_capacity[MAX_FIELDS];
    size_t slot_charge; /* the part of a slot that will be touched */
};

/* Takes over the config and the listed source, also on failure, and indexes the source. */
int pipeline_new(struct stream_config *config, struct source *source, struct pipeline **out,
                 struct error *err);
void pipeline_free(struct pipeline *pipeline);

/* The point at which a read's echoes really start: a point that the stream lacks acts as the next.
 */
enum echo_point pipeline_point(const struct pipeline *pipeline, enum echo_point point);
int pipeline_check_shape(const struct pipeline *pipeline, const struct view *view, int32_t width,
                         int32_t height, struct error *err);
/* Checks that the source can fill one step on every rank. */
int pipeline_check_world(const struct pipeline *pipeline, uint32_t world_size, struct error *err);

static inline bool field_is_string(const struct field_config *field)
{
    return field->kind == FIELD_TEXT || field->kind == FIELD_BYTES;
}
