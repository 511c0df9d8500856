/* The CUDA driver, loaded at run time, so that programs start where there is none. It is declared
 * here, so that building needs no CUDA toolkit. Where cuda.h was included first, as in the tests,
 * its types stand in for these and the declarations are checked against it. */
#pragma once
#include <errno.h>
#include <stddef.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice, CUstreamCaptureMode;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
#endif

/* clang-format off */
#define DRIVER_CONSTANTS(X) \
    X(CUDA_SUCCESS, 0) X(CU_STREAM_NON_BLOCKING, 1) X(CU_EVENT_DISABLE_TIMING, 2) \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2) X(CU_MEMHOSTREGISTER_READ_ONLY, 8)

/* Name, the suffix of its symbol, and parameters. All are in drivers since CUDA 11.0. */
#define DRIVER_FUNCTIONS(X) \
    X(cuInit, "", unsigned) \
    X(cuGetErrorString, "", CUresult, const char **) \
    X(cuDeviceGet, "", CUdevice *, int) \
    X(cuDevicePrimaryCtxRetain, "", CUcontext *, CUdevice) \
    X(cuDevicePrimaryCtxRelease, "_v2", CUdevice) \
    X(cuCtxPushCurrent, "_v2", CUcontext) \
    X(cuCtxPopCurrent, "_v2", CUcontext *) \
    X(cuThreadExchangeStreamCaptureMode, "", CUstreamCaptureMode *) \
    X(cuModuleLoadData, "", CUmodule *, const void *) \
    X(cuModuleGetFunction, "", CUfunction *, CUmodule, const char *) \
    X(cuModuleUnload, "", CUmodule) \
    X(cuLaunchKernel, "", CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, CUstream, void **, void **) \
    X(cuStreamCreate, "", CUstream *, unsigned) \
    X(cuStreamDestroy, "_v2", CUstream) \
    X(cuStreamSynchronize, "", CUstream) \
    X(cuStreamWaitEvent, "", CUstream, CUevent, unsigned) \
    X(cuEventCreate, "", CUevent *, unsigned) \
    X(cuEventDestroy, "_v2", CUevent) \
    X(cuEventRecord, "", CUevent, CUstream) \
    X(cuEventQuery, "", CUevent) \
    X(cuEventSynchronize, "", CUevent) \
    X(cuMemAlloc, "_v2", CUdeviceptr *, size_t) \
    X(cuMemFree, "_v2", CUdeviceptr) \
    X(cuMemAllocHost, "_v2", void **, size_t) \
    X(cuMemFreeHost, "", void *) \
    X(cuMemHostRegister, "_v2", void *, size_t, unsigned) \
    X(cuMemHostUnregister, "", void *) \
    X(cuMemcpyHtoDAsync, "_v2", CUdeviceptr, const void *, size_t, CUstream)
/* clang-format on */

#ifdef CUDA_VERSION
#define DRIVER_SAME_VALUE(name, value) _Static_assert((name) == (value), #name);
DRIVER_CONSTANTS(DRIVER_SAME_VALUE)
#define DRIVER_SAME_TYPE(name, suffix, ...)                                                        \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), CUresult(__VA_ARGS__)), #name);
DRIVER_FUNCTIONS(DRIVER_SAME_TYPE)
#else
#define DRIVER_CONSTANT(name, value) name = (value),
enum { DRIVER_CONSTANTS(DRIVER_CONSTANT) };
#endif

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DRIVER_MEMBER(name, suffix, ...) CUresult (*name)(__VA_ARGS__);
extern struct driver {
    DRIVER_FUNCTIONS(DRIVER_MEMBER)
} driver;

enum { CUDA_MESSAGE_BYTES = 512 };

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
