/* Reads a trainer's place in its job from the variables of its launcher. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/internal.h"

/* Slurm gives the ids from here on to a batch script and to salloc's shell. */
#define SLURM_FIRST_SPECIAL_STEP 0xfffffff0

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* A batch script and an interactive shell are one process, with the variables of a first task. */
static bool is_slurm_task(void)
{
    const char *step = variable("SLURM_STEP_ID"), *rank = variable("SLURM_PROCID");
    if (!rank || strcmp(rank, "0") != 0 || !variable("SLURM_JOB_ID"))
        return true;
    return step && strtoul(step, NULL, 10) < SLURM_FIRST_SPECIAL_STEP &&
           !variable("SLURM_PTY_PORT");
}

/* Inner launchers come first: under one, an outer one's variables count the launchers. */
static const struct launcher {
    const char *rank, *world_size;
    bool (*applies)(void);
} launchers[] = {
    { "RANK", "WORLD_SIZE", NULL },
    { "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", NULL },
    { "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", NULL },
    { "PMI_RANK", "PMI_SIZE", NULL },
    { "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", is_slurm_task },
    { "SLURM_PROCID", "SLURM_NTASKS", is_slurm_task },
};

static const struct launcher *find_launcher(void)
{
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
        const struct launcher *launcher = &launchers[i];
        if (variable(launcher->rank) && variable(launcher->world_size) &&
            (!launcher->applies || launcher->applies()))
            return launcher;
    }
    return NULL;
}

static int read_count(const char *name, int32_t *out)
{
    const char *text = variable(name);
    char *end;
    long value = text ? strtol(text, &end, 10) : -1;
    if (value < 0 || value > INT32_MAX || *end)
        return client_fail(EINVAL, "%s=%s: want a whole number", name, text ? text : "");
    *out = (int32_t)value;
    return 0;
}

int echod_find_rank(int32_t *rank, int32_t *world_size)
{
    const struct launcher *launcher = find_launcher();
    *rank = *world_size = -1;
    if (!launcher)
        return 0;
    return read_count(launcher->world_size, world_size) < 0 ? -EINVAL
                                                            : read_count(launcher->rank, rank);
}

static int find_place(const struct echod_options *options, struct attach_message *message)
{
    int32_t rank = options->rank, world_size = options->world_size;
    int32_t launched_rank = -1, launched = -1;
    if ((world_size < 0 || (rank < 0 && world_size > 1)) &&
        echod_find_rank(&launched_rank, &launched) < 0)
        return -EINVAL;
    if (world_size < 0) {
        message->flags |= ATTACH_WORLD_GUESSED;
        world_size = launched < 0 ? 1 : launched;
    }
    if (rank < 0 && world_size > 1 && launched != world_size)
        return client_fail(EINVAL,
                           "rank: world_size is %d, but no launcher has started that many ranks, "
                           "so give the rank too",
                           world_size);
    message->rank = (uint32_t)(rank >= 0 ? rank : world_size > 1 ? launched_rank : 0);
    message->world_size = (uint32_t)world_size;
    return 0;
}

static void name_job(char *name, size_t bytes)
{
    const char *address = variable("MASTER_ADDR"), *port = variable("MASTER_PORT");
    const char *slurm_job = variable("SLURM_JOB_ID"), *slurm_step = variable("SLURM_STEP_ID");
    const char *mpi_job = variable("OMPI_COMM_WORLD_RANK") ? variable("PMIX_NAMESPACE") : NULL;
    if (address && port)
        snprintf(name, bytes, "%u@%.100s:%.10s", geteuid(), address, port);
    else if (mpi_job)
        snprintf(name, bytes, "%u@mpi:%.100s", geteuid(), mpi_job);
    else if (slurm_job)
        snprintf(name, bytes, "%u@slurm:%.40s.%.40s", geteuid(), slurm_job,
                 slurm_step ? slurm_step : "0");
}

int launcher_identify(const struct echod_options *options, struct attach_message *message)
{
    bool replicated = options->replica >= 0;
    if (replicated && (options->rank < 0 || options->world_size < 0))
        return client_fail(EINVAL, "replica: a launcher numbers processes, not the ranks that they "
                                   "share; give rank and world_size too");
    message->replica = replicated ? (uint32_t)options->replica : 0;
    if (find_place(options, message) < 0)
        return -EINVAL;
    if (options->job &&
        snprintf(message->job, sizeof message->job, "%s", options->job) >= WIRE_NAME_BYTES)
        return client_fail(EINVAL, "job: a name may have %d bytes", WIRE_NAME_BYTES - 1);
    if (!options->job && (message->world_size > 1 || replicated))
        name_job(message->job, sizeof message->job);
    if (message->replica && !*message->job)
        return client_fail(EINVAL, "job: no launcher names this one, so give all its replicas the "
                                   "same name");
    return 0;
}
