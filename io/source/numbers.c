#include "io/source/numbers.h"

#include <math.h>

#include "io/source/walk.h"

static int number_of(const struct source *source, struct raw_sample raw,
                     const struct field_config *field, double *out, struct error *err)
{
    struct sample sample;
    struct value value;
    int result = sample_open(&sample, source, raw, err);
    if (result == 0)
        result = sample_find_field(&sample, field, &value, err);
    if (result < 0)
        sample_blame(&sample, err);
    sample_release(&sample);
    *out = result < 0                 ? NAN
           : field->kind == FIELD_INT ? (double)value.number.integer
                                      : value.number.real;
    return result == -EBADMSG ? 0 : result;
}

int source_numbers(const struct source *source, const struct field_config *field, double *out,
                   struct error *err)
{
    bool held = source->row->holds && source->row->holds(source, field);
    for (uint64_t i = 0; i < source->samples; i++) {
        struct record *record = NULL;
        if (!held)
            TRY(walk_read(source, i, &record, err));
        int result =
            number_of(source, held ? raw_sample_at(source, i, NULL, 0) : record_raw(record), field,
                      &out[i], err);
        record_release(&record);
        TRY(result);
    }
    return 0;
}
