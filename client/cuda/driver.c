#include "client/cuda/driver.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>

#include "client/include/echod_cuda.h"

struct driver driver;
static _Thread_local char message[CUDA_MESSAGE_BYTES];
static char load_failure[400];

const char *echod_cuda_error(void)
{
    return message;
}

int cuda_fail(int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return -code;
}

int driver_check(CUresult result, const char *call)
{
    const char *text = NULL;
    if (result == CUDA_SUCCESS)
        return 0;
    driver.cuGetErrorString(result, &text);
    return cuda_fail(EIO, "%s: %s", call, text ? text : "unknown CUDA error");
}

static void *find(void *library, const char *name)
{
    void *function = library ? dlsym(library, name) : NULL;
    if (!function && !*load_failure)
        snprintf(load_failure, sizeof load_failure, "%s", dlerror());
    return function;
}

static void load(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, suffix, ...) driver.name = (__typeof__(driver.name))find(library, #name suffix);
    DRIVER_FUNCTIONS(FIND)
}

int driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (*load_failure)
        return cuda_fail(ENODEV, "cannot load the CUDA driver: %s", load_failure);
    return DRIVER(cuInit, 0);
}
