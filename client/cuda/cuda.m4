dnl Finds a compiler for libechod-cuda's kernel. clang comes first: its PTX loads on every driver,
dnl where nvcc's code needs a driver of nvcc's own major version.
AC_ARG_WITH([cuda], [AS_HELP_STRING([--without-cuda], [leave out libechod-cuda (default: build it where clang or nvcc is found)])])
AC_ARG_VAR([CLANG], [the compiler for libechod-cuda's kernel])
AC_ARG_VAR([NVCC], [the CUDA compiler, for the GPU tests and where there is no clang])
AC_CHECK_PROG([CLANG], [clang], [clang], [no])
AS_IF([test -z "$NVCC"], [AC_PATH_PROG([NVCC], [nvcc], [no], [$PATH:/usr/local/cuda/bin])])
AS_IF([test "$with_cuda" = no], [CLANG=no NVCC=no])

dnl A toolkit that clang found would raise the PTX's version to its own.
KERNEL_COMPILE="$CLANG -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc -nocudalib"
KERNEL_COMPILE="$KERNEL_COMPILE --cuda-gpu-arch=sm_50 -ffp-contract=off -O3 -S"
kernel_needs="driver 450 or later, and compute capability 5.0"
AS_IF([$KERNEL_COMPILE -o /dev/null /dev/null >&AS_MESSAGE_LOG_FD 2>&1], [], [test "$NVCC" = no], [KERNEL_COMPILE=], [
    dnl Machine code for each family that this nvcc knows, and PTX for those to come.
    KERNEL_COMPILE="$NVCC --fatbin --fmad=false -gencode arch=compute_75,code=compute_75"
    for sm in 75 80 90 100 120; do
        "$NVCC" --list-gpu-code | grep -qx "sm_$sm" &&
            KERNEL_COMPILE="$KERNEL_COMPILE -gencode arch=compute_$sm,code=sm_$sm"
    done
    cuda_major=$("$NVCC" --version | sed -n 's/.*release \([[0-9]]*\).*/\1/p')
    kernel_needs="a driver for CUDA $cuda_major, and compute capability 7.5; a build with clang needs less"
])
AS_IF([test -n "$KERNEL_COMPILE"], [AC_MSG_NOTICE([libechod-cuda will need $kernel_needs])],
    [test "$with_cuda" = yes], [AC_MSG_ERROR([libechod-cuda needs clang or nvcc])])
AC_DEFINE_UNQUOTED([KERNEL_NEEDS], ["$kernel_needs"])
AS_IF([test "$NVCC" != no], [CUDA_CPPFLAGS=$("$NVCC" --dryrun -x cu -c /dev/null 2>&1 |
    sed -n 's/^#\$ INCLUDES="-I\([[^"]]*\)".*/-isystem \1/p')])
AC_SUBST([CUDA_CPPFLAGS])
AC_SUBST([KERNEL_COMPILE])
AM_CONDITIONAL([CUDA], [test -n "$KERNEL_COMPILE"])
AM_CONDITIONAL([CUDA_TOOLKIT], [test "$NVCC" != no])
