/* A spec is all that is fixed about a stream: its settings, its source, the shapes of its
 * fields and the layout of a ring slot. Once built it never changes, so any thread may read it. */
#pragma once
#include "client/include/protocol.h"
#include "config/stream_config.h"
#include "io/codec/jpeg/landmarks.h"
#include "io/sample/value.h"
#include "io/source/source.h"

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

struct stream_spec {
    struct stream_config *config;
    struct source *source;
    bool in_trainers; /* a Python data set, which has no fields here */
    struct landmark_table
        *landmark_table; /* for each sample's first image; null where it would be of no use */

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
int spec_new(struct stream_config *config, struct source *source,
             const struct index_options *options, struct stream_spec **out, struct error *err);
void spec_free(struct stream_spec *spec);

/* The point at which a read's echoes really start: a point that the stream lacks acts as the next.
 */
enum echo_point spec_point(const struct stream_spec *spec, enum echo_point point);
int spec_check_shape(const struct stream_spec *spec, const struct view *view, int32_t width,
                     int32_t height, struct error *err);
int spec_check_form(const struct stream_spec *spec, unsigned field, const struct value *value,
                    struct error *err);
/* A sample's bytes, as far as that is known without reading. */
size_t spec_mean_bytes(const struct stream_spec *spec);
/* Tries some samples, to find the fields' shapes. */
int spec_probe(struct stream_spec *spec, struct error *err);
/* Checks that the source can fill one step on every rank. */
int spec_check_world(const struct stream_spec *spec, uint32_t world_size, struct error *err);

/* Whether its value is a run of bytes that has to be kept for echoes, as a string's is. */
static inline bool field_is_string(const struct field_config *field)
{
    return field->kind >= FIELD_TEXT || *field->of;
}
