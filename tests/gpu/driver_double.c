/* Stands in for libcuda.so.1. Device memory is host memory, and work runs as late as CUDA allows:
 * only when something waits for it. A slot that is released too early thus shows as wrong bytes.
 * Copies from memory that isn't pinned abort. DOUBLE_PINS=writable refuses read-only pages. */
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/lib/normalize.h"

/* NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr): the signatures are CUDA's */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { QUEUE = 4096, MOST_PINS = 256 };

struct CUevent_st {
    CUstream stream;
    uint64_t position;
};

struct work {
    struct CUevent_st wait;
    const void *from;
    void *to;
    uint64_t count, threads; /* a copy has no threads */
    uint32_t channels;
    struct echod_format format;
};

struct CUstream_st {
    uint64_t queued, done;
    struct work work[QUEUE];
};

static struct {
    const char *start;
    size_t bytes;
} pinned[MOST_PINS];
static int context_depth;

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "driver double: %s\n", complaint);
        abort();
    }
}

static bool is_pinned(const char *start, size_t bytes)
{
    for (size_t i = 0; i < MOST_PINS; i++)
        if (start >= pinned[i].start && start + bytes <= pinned[i].start + pinned[i].bytes)
            return true;
    return false;
}

static void run_until(CUstream stream, uint64_t position)
{
    for (; stream && stream->done < position; stream->done++) {
        const struct work *work = &stream->work[stream->done % QUEUE];
        run_until(work->wait.stream, work->wait.position);
        if (work->count && !work->threads)
            memcpy(work->to, work->from, work->count);
        for (uint64_t thread = 0; thread < work->threads; thread++)
            normalize_pixels(work->from, work->to, work->count, work->channels, work->format,
                             thread, work->threads);
    }
}

static CUresult enqueue(CUstream stream, struct work work)
{
    require(context_depth > 0, "no context is current");
    if (stream->queued - stream->done == QUEUE)
        run_until(stream, stream->done + 1);
    stream->work[stream->queued++ % QUEUE] = work;
    return CUDA_SUCCESS;
}

#define SUCCEEDS(name, ...)                                                                        \
    CUresult name(__VA_ARGS__)                                                                     \
    {                                                                                              \
        return CUDA_SUCCESS;                                                                       \
    }
SUCCEEDS(cuInit, unsigned flags)
SUCCEEDS(cuGetErrorString, CUresult error, const char **text)
SUCCEEDS(cuDevicePrimaryCtxRelease, CUdevice device)
SUCCEEDS(cuModuleGetFunction, CUfunction *function, CUmodule module, const char *name)
SUCCEEDS(cuModuleUnload, CUmodule module)

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return ordinal ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    *context = (CUcontext)&context_depth;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    context_depth++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    require(context_depth-- > 0, "a context was popped twice");
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    return memcmp(image, "\x50\xed\x55\xba", 4) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    return enqueue(stream, (struct work){ .from = *(void **)arguments[0],
                                          .to = *(void **)arguments[1],
                                          .count = *(uint64_t *)arguments[2],
                                          .channels = *(uint32_t *)arguments[3],
                                          .format = *(struct echod_format *)arguments[4],
                                          .threads = (uint64_t)blocks * threads });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    require(is_pinned(from, bytes), "a copy from memory that isn't pinned");
    return enqueue(stream, (struct work){ .from = from, .to = (void *)to, .count = bytes });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return enqueue(stream, (struct work){ .from = (void *)from, .to = to, .count = bytes });
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    *stream = calloc(1, sizeof **stream);
    return *stream ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    run_until(stream, stream->queued);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    cuStreamSynchronize(stream);
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return enqueue(stream, (struct work){ .wait = *event });
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    return *event ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuEventDestroy(CUevent event)
{
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    *event = (struct CUevent_st){ stream, stream->queued };
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    return !event->stream || event->stream->done >= event->position ? CUDA_SUCCESS
                                                                    : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    run_until(event->stream, event->position);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes)
{
    *memory = (CUdeviceptr)malloc(bytes);
    return *memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr memory)
{
    free((void *)memory);
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags)
{
    if ((flags & CU_MEMHOSTREGISTER_READ_ONLY) && getenv("DOUBLE_PINS"))
        return CUDA_ERROR_NOT_SUPPORTED;
    require(!is_pinned(start, 1), "memory was pinned twice");
    size_t unused = 0;
    while (unused < MOST_PINS - 1 && pinned[unused].bytes)
        unused++;
    pinned[unused].start = start;
    pinned[unused].bytes = bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start)
{
    for (size_t i = 0; i < MOST_PINS; i++)
        if (pinned[i].start == start)
            pinned[i].bytes = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **memory, size_t bytes)
{
    *memory = malloc(bytes);
    return *memory ? cuMemHostRegister(*memory, bytes, 0) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFreeHost(void *memory)
{
    cuMemHostUnregister(memory);
    free(memory);
    return CUDA_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr) */
