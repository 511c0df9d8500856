/* echoctl probe: takes batches as fast as a daemon gives them, and predicts what echoing gains. */
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/text.h"
#include "client/include/echod.h"
#include "config/json_text.h"
#include "ctl/output.h"
#include "ctl/request.h"
#include "echo/tune/supply.h"

enum { WARM_STEPS = 5, START_TRIES = 1000 };
/* The daemon's own guess for decoding several crops, over decoding one. */
#define UNION_RATIO 1.25

struct probe {
    double step_time, seconds;
    pid_t daemon; /* a private one, where none was running */
    double batch_seconds, batch_size;
};

static int start_daemon(struct invocation *invocation, struct probe *probe, struct error *err)
{
    char beside[PATH_MAX + 8] = "", owner[16], *folder = invocation->runtime_dir;
    ssize_t length = readlink("/proc/self/exe", beside, PATH_MAX);
    memcpy(length > 0 ? strrchr(beside, '/') + 1 : beside, "echod", sizeof "echod");
    snprintf(owner, sizeof owner, "%d", getpid());
    snprintf(folder, PATH_MAX, "/tmp/echod-probe-XXXXXX");
    if (!mkdtemp(folder))
        return fail(err, errno, "%s: %m", folder);
    posix_spawn_file_actions_t quiet;
    posix_spawn_file_actions_init(&quiet);
    posix_spawn_file_actions_addopen(&quiet, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int code = posix_spawnp(
        &probe->daemon, access(beside, X_OK) ? "echod" : beside, &quiet, NULL,
        (char *[]){ "echod", "--runtime-dir", folder, "--exit-with", owner, NULL }, environ);
    posix_spawn_file_actions_destroy(&quiet);
    for (unsigned i = 0; !code && i < START_TRIES; i++, usleep(10000)) {
        json_auto_t *status = NULL;
        if (request(invocation, "GET", NULL, "/status", NULL, &status, err) == 0)
            return 0;
    }
    return code ? fail(err, code, "no daemon is running, and echod can't be started: %m") : -EIO;
}

static void stop_daemon(const struct invocation *invocation, const struct probe *probe)
{
    AUTO_FREE char *token = text_format("%s/token", invocation->runtime_dir);
    kill(probe->daemon, SIGTERM);
    waitpid(probe->daemon, NULL, 0);
    if (token)
        unlink(token);
    rmdir(invocation->runtime_dir);
}

static int drain(struct echod_trainer *trainer, struct probe *probe, struct error *err)
{
    int64_t start = 0, steps = -WARM_STEPS;
    while (steps < WARM_STEPS || (double)(now_ns() - start) < probe->seconds * SECOND) {
        struct echod_batch *batch;
        if (echod_next(trainer, -1, &batch) < 0)
            return fail(err, EIO, "%s", echod_error());
        echod_release(batch);
        start = ++steps ? start : now_ns();
    }
    probe->batch_seconds = (double)(now_ns() - start) / SECOND / (double)steps;
    probe->batch_size = echod_info(trainer)->batch_size;
    return 0;
}

static int measure(struct invocation *invocation, struct probe *probe, json_t **stats,
                   struct error *err)
{
    json_auto_t *stream = NULL;
    struct echod_trainer *trainer;
    struct echod_options options = ECHOD_OPTIONS_INIT;
    TRY(request(invocation, "POST", NULL, "/streams", invocation->options, &stream, err));
    options.runtime_dir = invocation->runtime_dir;
    options.echo = "1";
    options.rank = 0;
    options.world_size = 1;
    if (echod_attach(text_at(stream, "name"), &options, &trainer) < 0)
        return fail(err, EIO, "%s", echod_error());
    int result = drain(trainer, probe, err);
    if (result == 0)
        result = request(invocation, "GET", text_at(stream, "name"), "/stats", NULL, stats, err);
    echod_detach(trainer);
    return result;
}

static json_t *rounded(double value)
{
    return json_text_number(round(value * 100) / 100);
}

/* The stages' costs give the shape of the curve, and the measured rate its height. */
static json_t *predict(const struct probe *probe, const struct supply *supply)
{
    static const double factors[] = { 1, 2, 3, 4, 6, 8 };
    double scale =
        probe->batch_seconds / supply_time(supply, (struct echo_choice){ 1, AFTER_DECODE });
    json_t *rows = json_array();
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        double seconds =
            scale * supply_time(supply, (struct echo_choice){ factors[i], AFTER_DECODE });
        double gain = MAX(probe->batch_seconds, probe->step_time) / MAX(seconds, probe->step_time);
        json_array_append_new(
            rows, json_pack("{so so so}", "factor", rounded(factors[i]), "samples_per_second",
                            rounded(round(probe->batch_size / seconds)), "gain", rounded(gain)));
    }
    return rows;
}

static int report(struct invocation *invocation, const struct probe *probe, const json_t *stats,
                  struct error *err)
{
    json_auto_t *status = NULL;
    TRY(request(invocation, "GET", NULL, "/status", NULL, &status, err));
    const json_t *stages = json_object_get(stats, "stages");
    struct supply supply = {
        .samples_per_step = probe->batch_size,
        .workers = number_at(status, "threads"),
        .union_ratio = UNION_RATIO,
        .read = number_at(json_object_get(stages, "read"), "recent_microseconds") / 1e6,
        .decode = number_at(json_object_get(stages, "decode"), "mean_microseconds") / 1e6,
        .augment = number_at(json_object_get(stages, "augment"), "mean_microseconds") / 1e6
    };
    json_auto_t *result = json_pack(
        "{so so ss so}", "samples_per_second",
        rounded(round(probe->batch_size / probe->batch_seconds)), "batch_milliseconds",
        rounded(probe->batch_seconds * 1000), "bottleneck", text_at(stats, "bottleneck"), "ratio",
        probe->step_time > 0 ? rounded(probe->batch_seconds / probe->step_time) : json_null());
    json_auto_t *rows = predict(probe, &supply);
    if (invocation->json) {
        json_object_set(result, "predicted", rows);
        print_json(result);
        return 0;
    }
    print_outline(result, 0);
    puts("\npredicted, at after_decode:\nFACTOR  SAMPLES/S  GAIN IN STEPS");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        print_line("%6.0f %10.0f %14.2f", number_at(row, "factor"),
                   number_at(row, "samples_per_second"), number_at(row, "gain"));
    }
    return 0;
}

int run_probe(struct invocation *invocation, struct error *err)
{
    static const struct setting table[] = {
        { "step_time", offsetof(struct probe, step_time), &setting_real, NULL, 1e-6, .max = 3600 },
        { "seconds", offsetof(struct probe, seconds), &setting_real, "5", 0.01, .max = 3600 },
        { 0 },
    };
    char found[PATH_MAX];
    struct probe probe = { 0 };
    json_auto_t *stats = NULL;
    TRY(take_options(invocation, table, &probe, err));
    TRY(options_as_settings(invocation, 0, err));
    if (!json_object_get(invocation->options, "augment") &&
        !json_object_get(invocation->options, "fields"))
        json_object_set_new(invocation->options, "augment", json_string("imagenet"));
    /* Epochs don't matter here, and this spares remote sources from needing it. */
    if (!json_object_get(invocation->options, "epoch_steps") &&
        !json_object_get(invocation->options, "mode"))
        json_object_set_new(invocation->options, "epoch_steps", json_integer(1));
    bool absent = !*invocation->runtime_dir && echod_find_daemon(NULL, found, sizeof found) < 0;
    int result = absent ? start_daemon(invocation, &probe, err) : 0;
    if (result == 0)
        result = measure(invocation, &probe, &stats, err);
    if (result == 0)
        result = report(invocation, &probe, stats, err);
    if (probe.daemon)
        stop_daemon(invocation, &probe);
    return result;
}
