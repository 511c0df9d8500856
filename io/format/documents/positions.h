/* A window's `position`: it counts from 0 at the window's start, and at each document's. */
#pragma once
#include "io/sample/sample.h"

#define POSITION_NAME "position"

/* Makes `value` the positions of `length` tokens, all 1 so far. The caller sets those at which a
 * document starts to 0, and calls positions_count. Returns null when memory runs out. */
int64_t *positions_new(struct sample *sample, uint32_t length, struct value *value);
void positions_count(int64_t *positions, uint32_t length);
/* The same in one step, where a document starts after each `end_token`. */
int positions_after(struct sample *sample, const struct value *tokens, int64_t end_token,
                    struct value *value, struct error *err);

/* Gives a config without fields those of windows, and checks that `position` can be had. */
int windows_choose_fields(struct stream_config *config, struct error *err);
/* Refuses an id that tokens of this type can't have, as no document would ever end. */
int windows_check_end_token(const struct stream_config *config, enum element_type type,
                            struct error *err);
