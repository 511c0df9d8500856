#include "io/source/numbers.h"

#include <math.h>

#include "base/parallel.h"
#include "io/source/walk.h"

enum { RUN_SAMPLES = 1024, THREADS = 8 };

static int number_of(const struct source *source, struct raw_sample raw,
                     const struct field_config *field, double *out, struct error *err)
{
    struct sample sample;
    struct value value = { 0 };
    int result = sample_open(&sample, source, raw, err);
    if (result == 0)
        result = sample_find_field(&sample, field, &value, err);
    if (result < 0)
        sample_blame(&sample, err);
    sample_release(&sample);
    *out = result < 0                 ? NAN
           : field->kind == FIELD_INT ? (double)value.number.integer
                                      : value.number.real;
    return result;
}

static int read_number(const struct source *source, const struct field_config *field,
                       uint64_t index, double *out, struct error *err)
{
    struct record *record = NULL;
    *out = NAN;
    if (source->row->holds && source->row->holds(source, field))
        return number_of(source, raw_sample_at(source, index, NULL, 0), field, out, err);
    TRY(walk_read(source, index, &record, err));
    int result = number_of(source, record_raw(record), field, out, err);
    record_release(&record);
    return result;
}

struct reading {
    const struct source *source;
    const struct field_config *field;
    double *out;
};

static int read_run(void *argument, size_t run, struct error *err)
{
    const struct reading *reading = argument;
    uint64_t first = (uint64_t)run * RUN_SAMPLES;
    for (uint64_t i = first; i < MIN(first + RUN_SAMPLES, reading->source->samples); i++) {
        int result = read_number(reading->source, reading->field, i, &reading->out[i], err);
        if (result != -EBADMSG)
            TRY(result);
    }
    return 0;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the threads write to it */
int source_numbers(const struct source *source, const struct field_config *field, double *out,
                   struct error *err)
{
    return parallel_each(divide_up(source->samples, RUN_SAMPLES), THREADS, read_run,
                         &(struct reading){ source, field, out }, err);
}

void source_explain_number(const struct source *source, const struct field_config *field,
                           uint64_t sample, struct error *why)
{
    double number;
    if (read_number(source, field, sample, &number, why) == 0)
        error_set(why, EBADMSG, "sample %ju, counting from 0, has NaN", (uintmax_t)sample);
}
