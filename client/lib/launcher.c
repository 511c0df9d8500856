/* Reads a trainer's place in its job from the variables of torchrun or Slurm. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/lib/internal.h"

/* torchrun's come first: under it, Slurm's count the launchers. */
static const struct launcher {
    const char *rank, *world_size;
} launchers[] = { { "RANK", "WORLD_SIZE" }, { "SLURM_PROCID", "SLURM_NTASKS" } };

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static int read_count(const char *name, uint32_t *out)
{
    const char *text = variable(name);
    char *end;
    long value = text ? strtol(text, &end, 10) : -1;
    if (value < 0 || value > INT32_MAX || *end)
        return client_fail(EINVAL, "%s=%s: want a whole number", name, text ? text : "");
    *out = (uint32_t)value;
    return 0;
}

static int find_rank(const struct echod_options *options, struct attach_message *message)
{
    const struct launcher *launcher = NULL;
    for (size_t i = sizeof launchers / sizeof *launchers; i--;)
        if (variable(launchers[i].rank) && variable(launchers[i].world_size))
            launcher = &launchers[i];
    message->rank = options->rank < 0 ? 0 : (uint32_t)options->rank;
    message->world_size = options->world_size < 0 ? 1 : (uint32_t)options->world_size;
    if (options->world_size < 0) {
        message->flags |= ATTACH_WORLD_GUESSED;
        if (launcher && read_count(launcher->world_size, &message->world_size) < 0)
            return -EINVAL;
    }
    if (options->rank < 0 && message->world_size > 1 && launcher)
        return read_count(launcher->rank, &message->rank);
    return 0;
}

int launcher_identify(const struct echod_options *options, struct attach_message *message)
{
    if (find_rank(options, message) < 0)
        return -EINVAL;
    const char *address = variable("MASTER_ADDR"), *port = variable("MASTER_PORT");
    const char *slurm_job = variable("SLURM_JOB_ID"), *slurm_step = variable("SLURM_STEP_ID");
    if (options->job) {
        if (snprintf(message->job, sizeof message->job, "%s", options->job) >= WIRE_NAME_BYTES)
            return client_fail(EINVAL, "job: a name may have %d bytes", WIRE_NAME_BYTES - 1);
    } else if (message->world_size > 1 && address && port) {
        snprintf(message->job, sizeof message->job, "%u@%.100s:%.10s", geteuid(), address, port);
    } else if (message->world_size > 1 && slurm_job) {
        snprintf(message->job, sizeof message->job, "%u@slurm:%.40s.%.40s", geteuid(), slurm_job,
                 slurm_step ? slurm_step : "0");
    }
    return 0;
}
