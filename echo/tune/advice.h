/* One sentence for the user on what limits a job, and what would help by how much. */
#pragma once
#include "echo/plan/retunes.h"
#include "echo/tune/supply.h"

enum { ADVICE_BYTES = 320 };

bool advice_is_about_memory(const struct supply *supply);
/* `state` is null for an evaluation, which is never echoed. */
void advice_write(char *out, const struct supply *supply, const struct echo_state *state);
