#include "daemon/stats/mixing.h"

#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "base/random.h"

enum { CHECK_INTERVAL = 128 };

void mixing_observe(struct mixing *mixing, const struct flow *flow, const union number *numbers)
{
    const struct stream_config *config = flow->spec->config;
    unsigned field = 0;
    while (field < config->field_count &&
           (config->fields[field].kind != FIELD_INT || *config->fields[field].of))
        field++;
    if (field == config->field_count || config->mode != MODE_TRAIN || *mixing->warning)
        return;
    int64_t label = numbers[field].integer;
    struct random random = { mixing->seen };
    mixing->like_previous += label == mixing->previous;
    mixing->like_any +=
        label == mixing->earlier[random_below(&random, MIN(mixing->seen, (uint64_t)MIXING_MEMORY))];
    uint64_t place =
        mixing->seen < MIXING_MEMORY ? mixing->seen : random_below(&random, mixing->seen + 1);
    if (place < MIXING_MEMORY)
        mixing->earlier[place] = label;
    mixing->previous = label;

    double seen = (double)++mixing->seen, near = (double)mixing->like_previous,
           far = (double)mixing->like_any;
    if (mixing->seen % CHECK_INTERVAL || near < 1.3 * far + 0.01 * seen + 4 * sqrt(near + far))
        return;
    snprintf(
        mixing->warning, sizeof mixing->warning,
        "batches mix poorly: neighbours share their \"%.40s\" %.0f%% of the time, against %.0f%% "
        "in the data at large. "
        "It seems stored class by class; shuffle it with `echoctl pack`, or raise shuffle_buffer",
        config->fields[field].name, 100 * near / seen, 100 * far / seen);
    log_warning("stream %s: %s", flow->name, mixing->warning);
}
