/* The CUDA driver, loaded at run time, so that programs start where there is none. */
#pragma once
#include <cuda.h>
#include <errno.h>

/* cuda.h maps some of these names to their later versions, and the macros below follow it. */
/* clang-format off */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit) X(cuGetErrorString) X(cuDeviceGet) X(cuDevicePrimaryCtxRetain) \
    X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
    X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel) \
    X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamWaitEvent) \
    X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) \
    X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) \
    X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemcpyHtoDAsync)
/* clang-format on */

#define DRIVER_MEMBER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct driver {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} driver;

int driver_load(void);
/* Sets this thread's message, and returns -code. */
int cuda_fail(int code, const char *format, ...) __attribute__((format(printf, 2, 3)));
int driver_check(CUresult result, const char *call);

#define TRY(call)                                                                                  \
    do {                                                                                           \
        int try_result = (call);                                                                   \
        if (try_result < 0)                                                                        \
            return try_result;                                                                     \
    } while (0)
#define DRIVER(name, ...) driver_check(driver.name(__VA_ARGS__), #name)
