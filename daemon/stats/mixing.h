/* Notices data that is stored class by class, which a shuffle buffer can't mix: a read then has the
 * label of the one before it far more often than that of any earlier one. */
#pragma once
#include "daemon/flow/flow.h"

enum { MIXING_MEMORY = 256 };

struct mixing {
    uint64_t seen, like_previous, like_any;
    int64_t previous, earlier[MIXING_MEMORY]; /* an even sample of all so far */
    char warning[320];                        /* empty until it has been given */
};

void mixing_observe(struct mixing *mixing, const struct flow *flow, const union number *numbers);
