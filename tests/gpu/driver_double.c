/* Stands in for libcuda.so.1, with two devices. Device memory is host memory, and work runs as late
 * as CUDA allows: only when something waits for it. A slot that is released too early thus shows as
 * wrong bytes. It aborts on these, which a real driver answers with errors or silent slowness:
 *
 * - a call with no context current, or with a stream, event or kernel of another context;
 * - a copy from memory that isn't pinned, or no longer is when the copy runs.
 *
 * As cuda.h lays down for cuThreadExchangeStreamCaptureMode, an unsafe call during another thread's
 * capture fails, and invalidates that capture. DOUBLE_REFUSES names what is to fail: one of
 * read_only_pins, pins, library_memory, kernel and launches. */
#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cuda/driver.h"
#include "client/lib/normalize.h"

/* NOLINTBEGIN(misc-unused-parameters, performance-no-int-to-ptr): the signatures are CUDA's */
#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { DEVICES = 2, QUEUE = 4096, MOST_PINS = 2048, MOST_DEPTH = 8 };

struct CUctx_st {
    bool made;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream;
    uint64_t position;
};

struct work {
    struct CUevent_st wait;
    const void *from;
    void *to;
    uint64_t count, threads; /* a copy has no threads */
    uint32_t channels;
    bool from_host;
    struct echod_format format;
};

struct CUstream_st {
    CUcontext context;
    uint64_t queued, done;
    struct work work[QUEUE];
};

static struct {
    const char *start;
    size_t bytes;
    bool registered; /* not allocated by the driver */
} pinned[MOST_PINS];
static struct {
    CUstream stream; /* null while there is none */
    pthread_t thread;
    CUstreamCaptureMode mode;
    bool invalid;
} capture;
static struct CUctx_st contexts[DEVICES];
static size_t device_allocations;
static _Thread_local CUcontext stack[MOST_DEPTH + 1];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock(const int *unused)
{
    pthread_mutex_unlock(&lock);
}
#define LOCKED __attribute__((cleanup(unlock), unused)) int locked = pthread_mutex_lock(&lock)

static void require(bool condition, const char *complaint)
{
    if (!condition) {
        fprintf(stderr, "driver double: %s\n", complaint);
        abort();
    }
}

static bool refuses(const char *what)
{
    const char *refused = getenv("DOUBLE_REFUSES");
    return refused && !strcmp(refused, what);
}

static CUcontext current(void)
{
    require(stack[depth], "no context is current");
    return stack[depth];
}

static bool breaks_capture(void)
{
    if (!capture.stream || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    bool breaks = pthread_equal(capture.thread, pthread_self())
                      ? capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED
                      : capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                            thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    capture.invalid |= breaks;
    return breaks;
}
#define UNSAFE_CALL                                                                                \
    LOCKED;                                                                                        \
    if (breaks_capture())                                                                          \
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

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
        require(!work->from_host || is_pinned(work->from, work->count),
                "memory was unpinned during a copy");
        if (work->count && !work->threads)
            memcpy(work->to, work->from, work->count);
        for (uint64_t thread = 0; thread < work->threads; thread++)
            normalize_pixels(work->from, work->to, work->count, work->channels, work->format,
                             thread, work->threads);
    }
}

static CUresult enqueue(CUstream stream, struct work work)
{
    require(stream->context == current(), "the stream belongs to another context");
    require(stream != capture.stream || pthread_equal(capture.thread, pthread_self()),
            "another thread's work went into a graph");
    if (stream == capture.stream)
        return CUDA_SUCCESS; /* graphs are never replayed here */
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
SUCCEEDS(cuDevicePrimaryCtxRelease, CUdevice device)
SUCCEEDS(cuModuleUnload, CUmodule module)
SUCCEEDS(cuGraphDestroy, CUgraph graph)

/* cuda.h turns each name into its symbol, which the library's own table has to spell out. */
CUresult cuInit(unsigned flags)
{
#define SPELLED(name) #name
#define SYMBOL(name) SPELLED(name)
#define SAME_SYMBOL(name, suffix, ...) require(!strcmp(SYMBOL(name), #name suffix), #name);
    DRIVER_FUNCTIONS(SAME_SYMBOL)
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the double";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = ordinal;
    return ordinal >= 0 && ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    LOCKED;
    *context = &contexts[device];
    contexts[device].made = true;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    LOCKED;
    *flags = 0;
    *active = contexts[device].made;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    stack[depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    require(depth < MOST_DEPTH, "a context was never popped");
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    require(depth > 0, "a context was popped twice");
    *context = stack[depth--];
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    LOCKED;
    require(!capture.stream, "two captures at once");
    capture.stream = stream;
    capture.thread = pthread_self();
    capture.mode = mode;
    capture.invalid = false;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    LOCKED;
    capture.stream = NULL;
    *graph = NULL;
    return capture.invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    UNSAFE_CALL;
    *module = (CUmodule)current();
    if (refuses("kernel"))
        return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    bool fatbin = !memcmp(image, "\x50\xed\x55\xba", 4);
    return fatbin || strstr(image, ".entry echod_normalize(") ? CUDA_SUCCESS
                                                              : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = (CUfunction)module;
    return strcmp(name, "echod_normalize") ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra)
{
    LOCKED;
    require((CUcontext)function == current(), "the kernel belongs to another context");
    if (refuses("launches"))
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    return enqueue(stream, (struct work){ .from = *(void **)arguments[0],
                                          .to = *(void **)arguments[1],
                                          .count = *(uint64_t *)arguments[2],
                                          .channels = *(uint32_t *)arguments[3],
                                          .format = *(struct echod_format *)arguments[4],
                                          .threads = (uint64_t)blocks * threads });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes, CUstream stream)
{
    LOCKED;
    require(is_pinned(from, bytes), "a copy from memory that isn't pinned");
    return enqueue(
        stream, (struct work){ .from = from, .to = (void *)to, .count = bytes, .from_host = true });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    LOCKED;
    return enqueue(stream, (struct work){ .from = (void *)from, .to = to, .count = bytes });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return cuMemcpyDtoHAsync((void *)to, from, bytes, stream);
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    require(flags == CU_STREAM_NON_BLOCKING, "a stream that waits for the default one");
    *stream = calloc(1, sizeof **stream);
    require(*stream, "out of memory");
    (*stream)->context = current();
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    UNSAFE_CALL;
    run_until(stream, stream->queued);
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream)
{
    LOCKED;
    run_until(stream, stream->queued);
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    LOCKED;
    return enqueue(stream, (struct work){ .wait = *event });
}

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    require(*event, "out of memory");
    (*event)->context = current();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event)
{
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    LOCKED;
    require(event->context == stream->context, "the event and the stream differ in context");
    event->stream = stream;
    event->position = stream->queued;
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event)
{
    UNSAFE_CALL;
    return !event->stream || event->stream->done >= event->position ? CUDA_SUCCESS
                                                                    : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event)
{
    UNSAFE_CALL;
    run_until(event->stream, event->position);
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *memory, size_t bytes)
{
    UNSAFE_CALL;
    current();
    /* The checks' own buffers are asked for in a thread's default mode. */
    bool library = thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED;
    *memory = library && refuses("library_memory") ? 0 : (CUdeviceptr)malloc(bytes);
    device_allocations += *memory != 0;
    return *memory ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr memory)
{
    UNSAFE_CALL;
    free((void *)memory);
    return CUDA_SUCCESS;
}

static void pin(const void *start, size_t bytes, bool registered)
{
    current();
    require(!is_pinned(start, 1), "memory was pinned twice");
    size_t unused = 0;
    while (pinned[unused].bytes)
        require(++unused < MOST_PINS, "too many pins");
    pinned[unused].start = start;
    pinned[unused].bytes = bytes;
    pinned[unused].registered = registered;
}

static void unpin(const void *start)
{
    for (size_t i = 0; i < MOST_PINS; i++)
        if (pinned[i].start == start)
            pinned[i].bytes = 0;
}

CUresult cuMemHostRegister(void *start, size_t bytes, unsigned flags)
{
    UNSAFE_CALL;
    if (refuses("pins") || (refuses("read_only_pins") && (flags & CU_MEMHOSTREGISTER_READ_ONLY)))
        return CUDA_ERROR_NOT_SUPPORTED;
    pin(start, bytes, true);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *start)
{
    UNSAFE_CALL;
    unpin(start);
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **memory, size_t bytes)
{
    UNSAFE_CALL;
    *memory = malloc(bytes);
    require(*memory, "out of memory");
    pin(*memory, bytes, false);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
    UNSAFE_CALL;
    unpin(memory);
    free(memory);
    return CUDA_SUCCESS;
}
/* NOLINTEND(misc-unused-parameters, performance-no-int-to-ptr) */

/* What the checks may ask, beyond CUDA's own calls. */
size_t double_registrations(void);
size_t double_device_allocations(void);

size_t double_registrations(void)
{
    LOCKED;
    size_t count = 0;
    for (size_t i = 0; i < MOST_PINS; i++)
        count += pinned[i].bytes && pinned[i].registered;
    return count;
}

size_t double_device_allocations(void)
{
    LOCKED;
    return device_allocations;
}
