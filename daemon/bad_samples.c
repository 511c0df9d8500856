#include "daemon/bad_samples.h"

#include <string.h>

#include "base/log.h"

struct bad_sample *bad_sample_new(uint64_t sample, const char *message)
{
    struct bad_sample *bad = malloc(sizeof *bad + strlen(message) + 1);
    if (bad) {
        bad->sample = sample;
        memcpy(bad->message, message, strlen(message) + 1);
    }
    return bad;
}

void bad_sample_list_free(struct list *list)
{
    LIST_EACH (struct bad_sample, bad, list, link)
        free(bad);
    list_init(list);
}

void bad_samples_record(struct bad_samples *record, const char *stream, uint64_t samples,
                        const struct bad_sample *bad)
{
    uint8_t bit = (uint8_t)(1U << bad->sample % 8);
    if (!record->known)
        record->known = calloc(divide_up(samples, 8), 1);
    if (record->known && (record->known[bad->sample / 8] & bit))
        return;
    log_warning("stream %s: bad sample: %s", stream, bad->message);
    if (!record->known)
        return;
    record->known[bad->sample / 8] |= bit;
    struct bad_sample **recent = &record->recent[record->distinct++ % RECENT_BAD_SAMPLES];
    free(*recent);
    *recent = bad_sample_new(bad->sample, bad->message);
}

void bad_samples_free(struct bad_samples *record)
{
    free(record->known);
    for (unsigned i = 0; i < RECENT_BAD_SAMPLES; i++)
        free(record->recent[i]);
}
