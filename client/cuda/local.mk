if CUDA
lib_LTLIBRARIES += libechod-cuda.la
include_HEADERS += client/include/echod_cuda.h
libechod_cuda_la_SOURCES = \
	client/cuda/driver.c client/cuda/driver.h client/cuda/pins.c client/cuda/pins.h \
	client/cuda/upload.c
libechod_cuda_la_LIBADD = libechod.la -ldl
libechod_cuda_la_LDFLAGS = \
	-version-info 2:0:1 -Wl,--version-script=$(srcdir)/client/cuda/libechod-cuda.map
CLEANFILES = client/cuda/kernel.image

client/cuda/upload.lo: client/cuda/kernel.image
client/cuda/kernel.image: client/cuda/kernel.cu client/lib/normalize.h client/include/echod.h
	$(AM_V_GEN)$(MKDIR_P) client/cuda && $(KERNEL_COMPILE) -I$(srcdir) $(srcdir)/client/cuda/kernel.cu -o $@
endif

# The tests are compiled against the real cuda.h.
if CUDA_TOOLKIT
check_PROGRAMS += tests/gpu/cuda_client
tests_gpu_cuda_client_LDADD = libechod-cuda.la libechod.la -ldl
check_LTLIBRARIES = tests/gpu/libcuda.la
tests_gpu_libcuda_la_SOURCES = tests/gpu/driver_double.c
tests_gpu_libcuda_la_LDFLAGS = -rpath $(libdir) -version-info 1:0:0

gpu-kit: all tests/gpu/cuda_client
	$(IN_TREE) $(srcdir)/tests/gpu/make_kit.py gpu-kit
else
gpu-kit:
	@echo 'the GPU checks need the CUDA toolkit, and configure found no nvcc' >&2; false
endif

check-gpu: gpu-kit
	PATH="$$(dirname '$(PYTHON)'):$$PATH" gpu-kit/run

EXTRA_DIST += \
	%D%/kernel.cu %D%/libechod-cuda.map tests/gpu/check_torch.py tests/gpu/idle_time.py \
	tests/gpu/make_kit.py tests/gpu/run tests/gpu/torch_double.py
.PHONY: check-gpu gpu-kit
