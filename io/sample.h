/* Finds a stream's fields in the bytes of one sample. Any thread may parse samples. */
#pragma once
#include "io/source.h"
#include "io/tar.h"

union number {
    int64_t integer;
    float real;
};

struct value {
    const uint8_t *bytes; /* of an image, text or bytes field */
    size_t length;
    union number number;
};

/* Points into the bytes that it was parsed from. */
struct sample {
    const char *path;
    char key[TAR_NAME_BYTES]; /* empty for an image file */
    struct value values[MAX_FIELDS];
    struct json_t *json;
};

/* -EBADMSG means a bad sample. -ESTALE means that these aren't the bytes that were indexed.
 * Call sample_release afterwards, whatever the result. */
int sample_parse(struct sample *sample, const struct source *source, uint64_t index,
                 const uint8_t *bytes, const struct stream_config *config, struct error *err);
void sample_release(struct sample *sample);
/* Puts the sample's file and key before the error's message. */
int sample_blame(const struct sample *sample, struct error *err);

/* Reads a sample at once, into memory that the caller frees. */
int sample_read(const struct source *source, uint64_t index, uint8_t **bytes, struct error *err);
/* Gives a config without fields those that the first samples have. */
int sample_infer_fields(const struct source *source, struct stream_config *config,
                        struct error *err);

struct value_sizes {
    uint64_t mean, largest;
};
/* How long the values of a text or bytes field are, at most. */
struct value_sizes sample_value_sizes(const struct source *source,
                                      const struct field_config *field);
