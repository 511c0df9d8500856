/* All copies and kernels go through one stream, so its order alone protects the device buffer. */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cuda/pins.h"
#include "client/include/echod_cuda.h"

#ifndef KERNEL_NEEDS /* configure knows more */
#define KERNEL_NEEDS "a newer driver"
#endif

enum { MOST_PENDING = 2, BLOCK_THREADS = 256, MOST_BLOCKS = 65535 };

/* kernel.cu as clang's PTX, which is text and needs its terminator, or as nvcc's machine code. */
extern const unsigned char echod_kernel_image[];
__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".hidden echod_kernel_image\n"
        "echod_kernel_image: .incbin \"client/cuda/kernel.image\"\n"
        ".byte 0\n"
        ".popsection");

enum slowdown { UNPINNED, CONVERTED_ON_HOST };

struct echod_cuda {
    CUdevice device;
    CUcontext context;
    CUstreamCaptureMode capture_mode; /* the calling thread's own, during a call */
    CUmodule module;
    CUfunction kernel;
    CUstream stream;
    bool owns_stream;
    CUevent handover; /* between streams; a wait keeps the state that it saw */

    struct pins pins;
    uint64_t uploads;
    CUdeviceptr levels; /* the uint8 images on the device */
    size_t level_bytes;
    char warning[CUDA_MESSAGE_BYTES];
    bool has_warning;
    unsigned warned; /* a bit for each enum slowdown */

    /* Rows that can't be pinned go through these in turn. */
    struct staging {
        void *memory;
        size_t bytes;
        CUevent copied;
    } staging[2];

    struct pending {
        struct echod_batch *batch;
        CUevent copied;
    } pending[MOST_PENDING + 1];
    uint64_t released, taken_over; /* free-running indices into `pending` */
};

/* In a thread's default mode, allocating, pinning or querying an event would invalidate a graph
 * that any other thread is capturing. Nothing here belongs to such a graph. */
static int enter(struct echod_cuda *cuda)
{
    TRY(DRIVER(cuCtxPushCurrent, cuda->context));
    cuda->capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&cuda->capture_mode);
    return 0;
}

static int leave(struct echod_cuda *cuda, int result)
{
    CUcontext context;
    driver.cuThreadExchangeStreamCaptureMode(&cuda->capture_mode);
    driver.cuCtxPopCurrent(&context);
    return result;
}

/* The cause is this thread's latest failure. */
static void warn_once(struct echod_cuda *cuda, enum slowdown kind, const char *what)
{
    if (cuda->warned & 1U << kind)
        return;
    size_t used = cuda->has_warning ? strlen(cuda->warning) : 0;
    snprintf(cuda->warning + used, sizeof cuda->warning - used, "%s%s (%s)", used ? "; " : "", what,
             echod_cuda_error());
    cuda->warned |= 1U << kind;
    cuda->has_warning = true;
}

const char *echod_cuda_warning(struct echod_cuda *cuda)
{
    const char *warning = cuda->has_warning ? cuda->warning : NULL;
    cuda->has_warning = false;
    return warning;
}

static int load_kernel(struct echod_cuda *cuda)
{
    char cause[CUDA_MESSAGE_BYTES];
    if (DRIVER(cuModuleLoadData, &cuda->module, echod_kernel_image) == 0)
        return DRIVER(cuModuleGetFunction, &cuda->kernel, cuda->module, "echod_normalize");
    snprintf(cause, sizeof cause, "%s", echod_cuda_error());
    return cuda_fail(EIO, "%s; this build of libechod-cuda needs %s", cause, KERNEL_NEEDS);
}

static int set_up(struct echod_cuda *cuda)
{
    TRY(load_kernel(cuda));
    if (!cuda->stream) {
        TRY(DRIVER(cuStreamCreate, &cuda->stream, CU_STREAM_NON_BLOCKING));
        cuda->owns_stream = true;
    }
    for (size_t i = 0; i <= MOST_PENDING; i++)
        TRY(DRIVER(cuEventCreate, &cuda->pending[i].copied, CU_EVENT_DISABLE_TIMING));
    for (size_t i = 0; i < 2; i++)
        TRY(DRIVER(cuEventCreate, &cuda->staging[i].copied, CU_EVENT_DISABLE_TIMING));
    return DRIVER(cuEventCreate, &cuda->handover, CU_EVENT_DISABLE_TIMING);
}

static int open_device(struct echod_cuda *cuda, int device)
{
    TRY(DRIVER(cuDeviceGet, &cuda->device, device));
    TRY(DRIVER(cuDevicePrimaryCtxRetain, &cuda->context, cuda->device));
    TRY(enter(cuda));
    return leave(cuda, set_up(cuda));
}

int echod_cuda_open(int device, void *stream, struct echod_cuda **out)
{
    TRY(driver_load());
    struct echod_cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return cuda_fail(ENOMEM, "out of memory");
    cuda->stream = stream;
    int result = open_device(cuda, device);
    if (result < 0)
        echod_cuda_close(cuda);
    else
        *out = cuda;
    return result;
}

/* Releases the batches whose copies are done, and waits until at most `keep` are left. */
static int reap(struct echod_cuda *cuda, uint64_t keep)
{
    int result = 0;
    for (; cuda->released < cuda->taken_over; cuda->released++) {
        struct pending *oldest = &cuda->pending[cuda->released % (MOST_PENDING + 1)];
        if (cuda->taken_over - cuda->released > keep)
            result = result < 0 ? result : DRIVER(cuEventSynchronize, oldest->copied);
        else if (driver.cuEventQuery(oldest->copied) != CUDA_SUCCESS)
            break;
        echod_release(oldest->batch);
    }
    return result;
}

static void destroy_event(CUevent event)
{
    if (event)
        driver.cuEventDestroy(event);
}

static void tear_down(struct echod_cuda *cuda)
{
    if (cuda->stream)
        driver.cuStreamSynchronize(cuda->stream);
    reap(cuda, 0);
    pins_drop_all(&cuda->pins);
    for (size_t i = 0; i <= MOST_PENDING; i++)
        destroy_event(cuda->pending[i].copied);
    for (size_t i = 0; i < 2; i++) {
        destroy_event(cuda->staging[i].copied);
        if (cuda->staging[i].memory)
            driver.cuMemFreeHost(cuda->staging[i].memory);
    }
    destroy_event(cuda->handover);
    if (cuda->levels)
        driver.cuMemFree(cuda->levels);
    if (cuda->owns_stream)
        driver.cuStreamDestroy(cuda->stream);
    if (cuda->module)
        driver.cuModuleUnload(cuda->module);
}

void echod_cuda_close(struct echod_cuda *cuda)
{
    if (!cuda)
        return;
    if (cuda->context && enter(cuda) == 0) {
        tear_down(cuda);
        leave(cuda, 0);
        driver.cuDevicePrimaryCtxRelease(cuda->device);
    }
    free(cuda->pins.all);
    free(cuda);
}

static int reserve_levels(struct echod_cuda *cuda, size_t bytes)
{
    if (bytes <= cuda->level_bytes)
        return 0;
    TRY(DRIVER(cuStreamSynchronize, cuda->stream));
    if (cuda->levels)
        driver.cuMemFree(cuda->levels);
    cuda->levels = cuda->level_bytes = 0;
    TRY(DRIVER(cuMemAlloc, &cuda->levels, bytes));
    cuda->level_bytes = bytes;
    return 0;
}

static int reserve_staging(struct staging *staging, size_t bytes)
{
    TRY(DRIVER(cuEventSynchronize, staging->copied));
    if (bytes <= staging->bytes)
        return 0;
    if (staging->memory)
        driver.cuMemFreeHost(staging->memory);
    staging->memory = NULL;
    staging->bytes = 0;
    TRY(DRIVER(cuMemAllocHost, &staging->memory, bytes));
    staging->bytes = bytes;
    return 0;
}

/* Rows that follow each other in one piece of memory go in one copy. */
static int copy_rows(struct echod_cuda *cuda, const struct echod_batch *batch,
                     const struct echod_tensor *images, CUdeviceptr to)
{
    size_t rows = (size_t)images->shape[0], row_bytes = images->lengths[0], run_bytes = 0;
    struct staging *staging = NULL;
    const struct echod_memory *run_memory = NULL;
    const uint8_t *run = NULL;
    for (size_t row = 0; row < rows; row++) {
        const struct echod_memory *memory = echod_memory_of(batch, images->rows[row]);
        const uint8_t *from;
        if (pins_translate(&cuda->pins, memory, images->rows[row], &from) < 0)
            warn_once(cuda, UNPINNED,
                      memory->writable
                          ? "the ring cannot be pinned, so each batch is copied once more"
                          : "the echo store cannot be pinned, so direct rows are copied once more");
        if (!from) {
            if (!staging)
                TRY(reserve_staging(staging = &cuda->staging[cuda->uploads % 2], rows * row_bytes));
            from =
                memcpy((uint8_t *)staging->memory + row * row_bytes, images->rows[row], row_bytes);
            memory = NULL;
        }
        if (run_bytes && (memory != run_memory || from != run + run_bytes)) {
            TRY(DRIVER(cuMemcpyHtoDAsync, to, run, run_bytes, cuda->stream));
            to += run_bytes;
            run_bytes = 0;
        }
        run = run_bytes ? run : from;
        run_memory = memory;
        run_bytes += row_bytes;
    }
    TRY(DRIVER(cuMemcpyHtoDAsync, to, run, run_bytes, cuda->stream));
    return staging ? DRIVER(cuEventRecord, staging->copied, cuda->stream) : 0;
}

/* For a device with no room for the uint8 images. */
static int convert_on_host(struct echod_cuda *cuda, const struct echod_tensor *images,
                           const struct echod_format *format, size_t values, CUdeviceptr to)
{
    struct staging *staging = &cuda->staging[cuda->uploads % 2];
    size_t bytes = values * (format->type == ECHOD_FLOAT32 ? 4 : 2);
    warn_once(cuda, CONVERTED_ON_HOST,
              "the GPU has no room for a batch of uint8 images, so they are converted on the CPU");
    TRY(reserve_staging(staging, bytes));
    if (echod_convert(images, format, staging->memory) < 0)
        return cuda_fail(EINVAL, "%s", echod_error());
    TRY(DRIVER(cuMemcpyHtoDAsync, to, staging->memory, bytes, cuda->stream));
    return DRIVER(cuEventRecord, staging->copied, cuda->stream);
}

static int upload(struct echod_cuda *cuda, const struct echod_batch *batch,
                  const struct echod_tensor *images, struct echod_format format, CUdeviceptr levels,
                  void *out)
{
    TRY(reap(cuda, MOST_PENDING));
    cuda->uploads++;
    if (pins_any_stale(&cuda->pins)) {
        TRY(DRIVER(cuStreamSynchronize, cuda->stream));
        pins_drop_stale(&cuda->pins);
    }
    if (format.type == ECHOD_UINT8)
        return copy_rows(cuda, batch, images, (CUdeviceptr)out);

    uint64_t pixels = (uint64_t)(images->shape[0] * images->shape[1] * images->shape[2]);
    uint32_t channels = (uint32_t)images->shape[3];
    if (!levels && reserve_levels(cuda, pixels * channels) < 0)
        return convert_on_host(cuda, images, &format, pixels * channels, (CUdeviceptr)out);
    levels = levels ? levels : cuda->levels;
    TRY(copy_rows(cuda, batch, images, levels));
    uint64_t blocks = (pixels + BLOCK_THREADS - 1) / BLOCK_THREADS;
    void *arguments[] = { &levels, &out, &pixels, &channels, &format };
    return DRIVER(cuLaunchKernel, cuda->kernel,
                  blocks < MOST_BLOCKS ? (unsigned)blocks : MOST_BLOCKS, 1, 1, BLOCK_THREADS, 1, 1,
                  0, cuda->stream, arguments, NULL);
}

int echod_cuda_upload_through(struct echod_cuda *cuda, const struct echod_batch *batch,
                              const char *field, const struct echod_format *format, void *scratch,
                              void *out)
{
    const struct echod_tensor *images = echod_field(batch, field);
    uint32_t type = format->type;
    if (!images || !images->is_image)
        return cuda_fail(EINVAL, "the stream has no image field \"%s\"", field);
    if (images->widths)
        return cuda_fail(EINVAL, "field \"%s\" is ragged; convert it with echod_convert", field);
    if (type != ECHOD_UINT8 && type != ECHOD_FLOAT32 && type != ECHOD_FLOAT16 &&
        type != ECHOD_BFLOAT16)
        return cuda_fail(EINVAL, "images convert to uint8, float32, float16 or bfloat16");
    if (!images->shape[0])
        return 0;
    TRY(enter(cuda));
    return leave(cuda, upload(cuda, batch, images, *format, (CUdeviceptr)scratch, out));
}

int echod_cuda_upload(struct echod_cuda *cuda, const struct echod_batch *batch, const char *field,
                      const struct echod_format *format, void *out)
{
    return echod_cuda_upload_through(cuda, batch, field, format, NULL, out);
}

int echod_cuda_release(struct echod_cuda *cuda, struct echod_batch *batch)
{
    struct pending *newest = &cuda->pending[cuda->taken_over++ % (MOST_PENDING + 1)];
    newest->batch = batch;
    int entered = enter(cuda);
    int result = entered < 0 ? entered : DRIVER(cuEventRecord, newest->copied, cuda->stream);
    int reaped = reap(cuda, result < 0 ? 0 : MOST_PENDING);
    return entered < 0 ? entered : leave(cuda, result < 0 ? result : reaped);
}

static int order_streams(struct echod_cuda *cuda, CUstream first, CUstream then)
{
    TRY(enter(cuda));
    int result = DRIVER(cuEventRecord, cuda->handover, first);
    return leave(cuda, result < 0 ? result : DRIVER(cuStreamWaitEvent, then, cuda->handover, 0));
}

int echod_cuda_after(struct echod_cuda *cuda, void *stream)
{
    return order_streams(cuda, stream, cuda->stream);
}

int echod_cuda_before(struct echod_cuda *cuda, void *stream)
{
    return order_streams(cuda, cuda->stream, stream);
}
