/* Checks libechod-cuda against a running daemon's stream "train", on whichever libcuda.so.1 the
 * loader finds. With the argument "bench", it times uploads of the stream "bench" instead. */
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "client/include/echod_cuda.h"
#include "tests/unit/check.h"

#define MUST(call) CHECK((call) == 0, "%s; %s", echod_cuda_error(), echod_error())
#define QUOTED(name) #name
#define CU(name, ...) MUST(((__typeof__(name) *)dlsym(library, QUOTED(name)))(__VA_ARGS__))

enum { STEPS = 40 };
static const uint32_t types[] = { ECHOD_FLOAT32, ECHOD_FLOAT16, ECHOD_BFLOAT16, ECHOD_UINT8 };
static const size_t type_bytes[] = { 4, 2, 2, 1 };
static const char *const type_names[] = { "float32", "float16", "bfloat16", "uint8" };
static void *library;

/* A trainer as the manual describes one: two device buffers, and uploads one batch ahead. */
struct run {
    struct echod_trainer *trainer;
    struct echod_cuda *cuda;
    struct echod_format format;
    CUstream compute;
    CUdeviceptr buffers[2];
    size_t batch_bytes;
};

static struct echod_batch *next(const struct run *run)
{
    struct echod_batch *batch;
    MUST(echod_next(run->trainer, -1, &batch));
    return batch;
}

static struct run start(const char *stream, size_t type, bool direct)
{
    struct run run = { .format = {
                           types[type], { 0.485F, 0.456F, 0.406F }, { 0.229F, 0.224F, 0.225F } } };
    struct echod_options options = ECHOD_OPTIONS_INIT;
    options.echo = "{\"factor\": 3, \"at\": \"after_augment\"}";
    options.flags = direct ? ECHOD_DIRECT : 0;
    MUST(echod_attach(stream, &options, &run.trainer));
    MUST(echod_cuda_open(0, NULL, &run.cuda));
    struct echod_batch *batch = next(&run);
    const struct echod_tensor *images = echod_field(batch, "image");
    run.batch_bytes = (size_t)images->shape[0] * images->lengths[0] * type_bytes[type];
    echod_release(batch);
    CU(cuStreamCreate, &run.compute, CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; i < 2; i++)
        CU(cuMemAlloc, &run.buffers[i], run.batch_bytes);
    return run;
}

static void finish(struct run *run)
{
    echod_cuda_close(run->cuda);
    CHECK(echod_held(run->trainer) == 0, "a batch was never released");
    for (size_t i = 0; i < 2; i++)
        CU(cuMemFree, run->buffers[i]);
    CU(cuStreamDestroy, run->compute);
    echod_detach(run->trainer);
}

static void upload(struct run *run, const struct echod_batch *batch, size_t step)
{
    void *out = (void *)run->buffers[step % 2]; /* NOLINT(performance-no-int-to-ptr) */
    MUST(echod_cuda_upload(run->cuda, batch, "image", &run->format, out));
    const char *warning = echod_cuda_warning(run->cuda);
    if (warning)
        printf("warning: %s\n", warning);
}

static void upload_next(struct run *run, size_t step, uint8_t *wanted)
{
    struct echod_batch *batch = next(run);
    MUST(
        echod_convert(echod_field(batch, "image"), &run->format, wanted + step * run->batch_bytes));
    MUST(echod_cuda_after(run->cuda, run->compute));
    upload(run, batch, step);
    MUST(echod_cuda_release(run->cuda, batch));
}

/* The "training step" copies its input back, and nothing waits for it until the end. */
static void every_step_sees_its_own_batch_with_the_cpus_bits(struct random *random)
{
    (void)random;
    struct run run = start("train", check_seed % COUNT_OF(types), check_seed / COUNT_OF(types) % 2);
    AUTO_FREE uint8_t *wanted = allocate(STEPS + 1, run.batch_bytes);
    uint8_t *seen;
    CU(cuMemAllocHost, (void **)&seen, STEPS * run.batch_bytes);
    upload_next(&run, 0, wanted);
    for (size_t step = 0; step < STEPS; step++) {
        MUST(echod_cuda_before(run.cuda, run.compute));
        upload_next(&run, step + 1, wanted);
        CU(cuMemcpyDtoHAsync, seen + step * run.batch_bytes, run.buffers[step % 2], run.batch_bytes,
           run.compute);
    }
    CU(cuStreamSynchronize, run.compute);
    for (size_t at = 0; at < STEPS * run.batch_bytes; at += run.batch_bytes)
        CHECK(!memcmp(seen + at, wanted + at, run.batch_bytes), "step %zu", at / run.batch_bytes);
    CU(cuMemFreeHost, seen);
    finish(&run);
}

/* As a loader's thread does, with no context of its own. The first upload pins and allocates. */
static void *upload_some(void *argument)
{
    struct run *run = argument;
    for (size_t step = 0; step < STEPS; step++) {
        struct echod_batch *batch = next(run);
        upload(run, batch, step);
        MUST(echod_cuda_release(run->cuda, batch));
    }
    CUcontext context;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    CU(cuCtxGetCurrent, &context);
    CU(cuThreadExchangeStreamCaptureMode, &mode);
    CHECK(!context && mode == CU_STREAM_CAPTURE_MODE_GLOBAL, "the thread's state was changed");
    return NULL;
}

static void a_capture_survives_uploads_on_another_thread(struct random *random)
{
    (void)random;
    struct run run = start("train", 0, check_seed % 2);
    pthread_t thread;
    CUgraph graph;
    CU(cuStreamBeginCapture, run.compute, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CU(cuMemcpyDtoDAsync, run.buffers[0], run.buffers[1], run.batch_bytes, run.compute);
    MUST(pthread_create(&thread, NULL, upload_some, &run));
    MUST(pthread_join(thread, NULL));
    CU(cuStreamEndCapture, run.compute, &graph);
    CU(cuGraphDestroy, graph);
    finish(&run);
}

/* Seconds for the driver's own copy of that much pinned memory. */
static double plain_copy_seconds(const struct run *run, size_t bytes, size_t copies)
{
    void *memory;
    int64_t began = 0;
    CU(cuMemAllocHost, &memory, bytes);
    memset(memory, 1, bytes);
    for (size_t round = 0; round < 2; round++) {
        began = now_ns();
        for (size_t i = 0; i < copies; i++)
            CU(cuMemcpyHtoDAsync, run->buffers[0], memory, bytes, run->compute);
        CU(cuStreamSynchronize, run->compute);
    }
    double seconds = (double)(now_ns() - began) / SECOND / (double)copies;
    CU(cuMemFreeHost, memory);
    return seconds;
}

static void bench(size_t type, bool direct)
{
    enum { WARM_UP = 5, UPLOADS = 50 };
    struct run run = start("bench", type, direct);
    struct echod_batch *batch = next(&run);
    int64_t began = 0;
    for (size_t step = 0; step <= WARM_UP + UPLOADS; step++) {
        upload(&run, batch, step);
        if (step == WARM_UP || step == WARM_UP + UPLOADS) {
            MUST(echod_cuda_before(run.cuda, run.compute));
            CU(cuStreamSynchronize, run.compute);
            began = began ? began : now_ns();
        }
    }
    double seconds = (double)(now_ns() - began) / SECOND / UPLOADS;
    size_t bytes = run.batch_bytes / type_bytes[type];
    double plain = plain_copy_seconds(&run, bytes, UPLOADS);
    printf("%s%s: %.0f images/s, %.1f GB/s, %.2f of a plain copy's %.1f GB/s\n", type_names[type],
           direct ? ", direct" : "", echod_batch_info(batch)->rows / seconds,
           (double)bytes / seconds / 1e9, plain / seconds, (double)bytes / plain / 1e9);
    fflush(stdout);
    MUST(echod_cuda_release(run.cuda, batch));
    finish(&run);
}

int main(int argc, char **argv)
{
    struct echod_cuda *first;
    CUcontext context;
    CUdevice device;
    check_test = "opening the device";
    MUST(echod_cuda_open(0, NULL, &first));
    library = dlopen("libcuda.so.1", RTLD_NOW);
    CU(cuDeviceGet, &device, 0);
    CU(cuDevicePrimaryCtxRetain, &context, device);
    CU(cuCtxPushCurrent, context);
    echod_cuda_close(first);
    CHECK(echod_cuda_open(999, NULL, &first) < 0 && strstr(echod_cuda_error(), "cuDeviceGet"),
          "no error");

    if (argc > 1 && !strcmp(argv[1], "bench")) {
        for (size_t i = 0; i < 2 * COUNT_OF(types); i++)
            bench(i % COUNT_OF(types), i / COUNT_OF(types));
        return 0;
    }
    RUN(every_step_sees_its_own_batch_with_the_cpus_bits, 2 * COUNT_OF(types));
    RUN(a_capture_survives_uploads_on_another_thread, 2);
    return 0;
}
