/* Finds a stream's fields in the bytes of one sample. Any thread may parse samples. */
#pragma once
#include "io/format/tar.h"
#include "io/sample/value.h"
#include "io/source/source.h"

#define KEY_NAME "__key__"
enum { MAX_MEMBERS = 64, EXTENSION_BYTES = 64 };

/* A whole image file, a run of tar members, a TFRecord with its framing, or a window of tokens. */
struct raw_sample {
    const uint8_t *bytes;
    size_t length;
    uint64_t number; /* within its file */
    uint32_t file;
};

/* Points into the bytes that it was parsed from. */
struct sample {
    const struct source *source;
    struct raw_sample raw;
    const char *path;
    char key[TAR_NAME_BYTES]; /* empty for an image file */
    struct value values[MAX_FIELDS];

    /* The formats' own. */
    struct arena arena;
    struct json_t *json;
    unsigned member_count;
    struct member {
        char extension[EXTENSION_BYTES];
        const uint8_t *bytes;
        size_t length;
    } members[MAX_MEMBERS];
};

struct sample_format {
    int (*open)(struct sample *sample, struct error *err); /* may be null */
    /* Returns 1 if the sample has something of that name, else 0. */
    int (*find)(struct sample *sample, const struct field_config *field, const char *name,
                struct value *value, struct error *err);
    /* Appends the names that it has. Returns false when memory runs out. */
    bool (*list_names)(struct sample *sample, struct strings *names);
};

/* -EBADMSG means a bad sample. -ESTALE means that these aren't the bytes that were indexed.
 * Call sample_release afterwards, whatever the result. */
int sample_open(struct sample *sample, const struct source *source, struct raw_sample raw,
                struct error *err);
/* Fills in the values of an open sample. */
int sample_find_fields(struct sample *sample, const struct stream_config *config,
                       struct error *err);
bool sample_list_names(struct sample *sample, struct strings *names);
void sample_release(struct sample *sample);
/* Puts the sample's file and key before the error's message. */
int sample_blame(const struct sample *sample, struct error *err);

/* Places the bytes of an indexed sample. */
struct raw_sample raw_sample_at(const struct source *source, uint64_t index, const uint8_t *bytes,
                                size_t length);
/* Checks an open sample against the index, if there is one. */
int sample_check_signature(struct sample *sample, uint32_t signature, struct error *err);
/* Copies the next of the names in "a;b", and advances past it. */
bool names_next(const char **list, char *name);
void names_join(const struct strings *names, char *out, size_t out_bytes);
