/* What echoctl's commands share. */
#pragma once
#include <limits.h>

#include "config/setting.h"
#include "config/stream_config.h"

/* A command returns 0, one of these, or a negative errno. -EINVAL is a fault in its usage. */
enum { FOUND_FAULTS = 1 };

struct invocation {
    struct strings words; /* the arguments that aren't options */
    json_t *options;      /* --batch-size 4 is {"batch_size": "4"} */
    bool json;
    char runtime_dir[PATH_MAX]; /* empty: found as libechod finds it */
};

/* Moves the options that the table has into the struct at `base`. */
int take_options(struct invocation *invocation, const struct setting *table, void *base,
                 struct error *err);
/* The same, and refuses any other. */
int take_all_options(struct invocation *invocation, const struct setting *table, void *base,
                     struct error *err);
/* Makes the options into a stream's settings, with the words from `first` on as its source. */
int options_as_settings(struct invocation *invocation, size_t first, struct error *err);
int options_as_config(struct invocation *invocation, size_t first, struct stream_config **config,
                      struct error *err);

int run_inspect(struct invocation *invocation, struct error *err);
int run_index(struct invocation *invocation, struct error *err);
int run_pack(struct invocation *invocation, struct error *err);
int run_status(struct invocation *invocation, struct error *err);
int run_top(struct invocation *invocation, struct error *err);
int run_create(struct invocation *invocation, struct error *err);
int run_set(struct invocation *invocation, struct error *err);
int run_show(struct invocation *invocation, struct error *err);
int run_delete(struct invocation *invocation, struct error *err);
int run_dashboard(struct invocation *invocation, struct error *err);
int run_preview(struct invocation *invocation, struct error *err);
int run_probe(struct invocation *invocation, struct error *err);
