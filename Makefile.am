ACLOCAL_AMFLAGS = -I build-aux/m4
ARFLAGS = cr

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir) -I$(srcdir)/client $(DEPS_CFLAGS) $(CUDA_CPPFLAGS)
# Fused multiply-adds would make resizing weights depend on the CPU.
AM_CFLAGS = -Wa,-I$(srcdir) -std=c11 -pthread -ffp-contract=off $(WARNING_CFLAGS) $(SANITIZER_CFLAGS)

bin_PROGRAMS = echod echoctl
echoctl_SOURCES = \
	ctl/command.c ctl/command.h ctl/crew.h ctl/inspect.c ctl/main.c ctl/output.c ctl/output.h \
	ctl/pack.c ctl/pack_sample.c ctl/pack_sample.h ctl/preview.c ctl/probe.c ctl/request.c \
	ctl/request.h ctl/status.c ctl/streams.c
echoctl_LDADD = $(CORE_LIBS) libclient.la
echod_SOURCES = daemon/main.c
echod_LDADD = $(CORE_LIBS)

# All of the daemon but main, so that the unit tests link the same code.
noinst_LIBRARIES = libcore.a
CORE_LIBS = libcore.a $(DEPS_LIBS) -lm
libcore_a_SOURCES = \
	base/array.c base/array.h base/base64.c base/base64.h base/bytes.h base/copy.c base/copy.h \
	base/cpu.c base/cpu.h base/crc32c.c base/crc32c.h base/error.c base/error.h base/file.c \
	base/file.h base/list.h base/location.c base/location.h base/log.c base/log.h base/mailbox.c \
	base/mailbox.h base/map.c base/map.h base/pixels.h base/random.h base/shared_memory.c \
	base/shared_memory.h base/stream_config.c base/stream_config.h base/text.c base/text.h \
	base/util.h \
	io/access.c io/access.h io/convert.c io/convert.h io/fields.c io/fields.h io/identity.c \
	io/identity.h io/index.c io/index.h io/index_file.c io/index_scan.c io/listing.c \
	io/pattern.c io/pattern.h io/reader.c io/reader.h io/reader_backend.h io/reader_pread.c \
	io/reader_uring.c io/sample.c io/sample.h io/source.c io/source.h io/value.c io/value.h \
	io/walk.c io/walk.h \
	io/codec/baseline.h io/codec/baseline_kernels.h io/codec/exif.c io/codec/exif.h \
	io/codec/huffman.c io/codec/huffman.h io/codec/image.c io/codec/image.h io/codec/jpeg.c \
	io/codec/jpeg.h io/codec/jpeg_write.c io/codec/jpeg_write.h io/codec/landmarks.c \
	io/codec/landmarks.h io/codec/png.c io/codec/png.h io/codec/quarantine.c \
	io/codec/quarantine.h io/codec/webp.c io/codec/webp.h \
	io/format/coco.c io/format/coco.h io/format/example.c io/format/example.h io/format/folder.c \
	io/format/folder.h io/format/json_scan.c io/format/json_scan.h io/format/members.c \
	io/format/npy.c io/format/npy.h io/format/pack_note.c io/format/pack_note.h io/format/tar.c \
	io/format/tar.h io/format/tfrecord.c io/format/tfrecord.h io/format/tokens.c \
	io/format/tokens.h io/format/webdataset.c io/format/webdataset.h \
	io/stream/command.c io/stream/inflate.c io/stream/input.c io/stream/input.h \
	io/stream/interleave.c io/stream/interleave.h io/stream/remote.c io/stream/s3.c \
	io/stream/s3.h io/stream/sequence.c io/stream/sequence.h io/stream/splitter.c \
	io/stream/splitter.h io/stream/tap.c io/stream/tap.h io/stream/window.c io/stream/window.h \
	echo/store.c echo/store.h \
	echo/plan/advice.c echo/plan/advice.h echo/plan/meter.c echo/plan/meter.h echo/plan/order.c \
	echo/plan/order.h echo/plan/payout.c echo/plan/plan.c echo/plan/plan.h echo/plan/retunes.c \
	echo/plan/retunes.h echo/plan/schedule.c echo/plan/schedule.h echo/plan/schedule_state.h \
	echo/plan/shuffle.c echo/plan/spaced.c echo/plan/supply.c echo/plan/supply.h \
	echo/plan/tuner.c echo/plan/tuner.h \
	echo/augment/augment.c echo/augment/augment.h echo/augment/boxes.c echo/augment/boxes.h \
	echo/augment/colour.c echo/augment/convolve.c echo/augment/draw_effects.c \
	echo/augment/draw_effects.h echo/augment/effect.h echo/augment/recipe.c \
	echo/augment/recipe.h echo/augment/repaint.c echo/augment/resize.c echo/augment/resize.h \
	echo/augment/resize_kernels.h echo/augment/resize_scalar.c \
	api/assets.c api/assets.h api/augment_settings.c api/augment_settings.h api/backend.h \
	api/doorman.c api/doorman.h api/echo_settings.c api/echo_settings.h api/field_settings.c \
	api/field_settings.h api/figures.c api/figures.h api/http.c api/http.h api/json_text.c \
	api/json_text.h api/keys.c api/keys.h api/metrics.c api/metrics.h api/openapi.c \
	api/openapi.h api/routes.c api/routes.h api/setting.c api/setting.h api/stream_settings.c \
	api/stream_settings.h \
	daemon/bad_samples.c daemon/bad_samples.h daemon/batch.c daemon/batch.h daemon/budget.c \
	daemon/budget.h daemon/configured.c daemon/configured.h daemon/connection.c \
	daemon/connection.h daemon/create.c daemon/daemon.c daemon/daemon.h daemon/feed.c \
	daemon/feed.h daemon/fetch.c daemon/fetch.h daemon/item.c daemon/item.h daemon/job.c \
	daemon/job.h daemon/kept.c daemon/kept.h daemon/loop.c daemon/loop.h daemon/machine.c \
	daemon/machine.h daemon/measure.c daemon/measure.h daemon/mixing.c daemon/mixing.h \
	daemon/options.c daemon/options.h daemon/pipeline.c daemon/pipeline.h daemon/preview.c \
	daemon/probe.c daemon/render.c daemon/render.h daemon/render_values.c daemon/replay.c \
	daemon/replay.h daemon/report.c daemon/report.h daemon/saved.c daemon/saved.h \
	daemon/service.c daemon/service.h daemon/silence.c daemon/silence.h daemon/sockets.c \
	daemon/sockets.h daemon/spool.c daemon/spool.h daemon/state.c daemon/state.h daemon/stream.c \
	daemon/stream.h daemon/systemd.c daemon/systemd.h daemon/totals.h daemon/turn.h \
	daemon/workers.c daemon/workers.h
DASHBOARD = api/dashboard/index.html api/dashboard/dashboard.css api/dashboard/dashboard.js
api/assets.$(OBJEXT): $(DASHBOARD)
if X86_64
libcore_a_SOURCES += \
	echo/augment/resize_avx2.c echo/augment/resize_avx512.c io/codec/baseline_avx2.c \
	io/codec/baseline_kernels_avx2.c
endif
if AARCH64
libcore_a_SOURCES += echo/augment/resize_neon.c
endif

lib_LTLIBRARIES = libechod.la
include_HEADERS = client/echod.h
# echoctl has its own copy, so that it runs wherever it is put.
noinst_LTLIBRARIES = libclient.la
libechod_la_SOURCES =
libechod_la_LIBADD = libclient.la
libclient_la_SOURCES = \
	client/batch.c client/error.c client/internal.h client/launcher.c client/locate.c \
	client/normalize.c client/normalize.h client/protocol.h client/resume.c client/runtime_dir.h \
	client/session.c client/trainer.c client/wire.c
libechod_la_LDFLAGS = -version-info 1:0:0 -Wl,--version-script=$(srcdir)/client/libechod.map
EXTRA_libechod_la_DEPENDENCIES = client/libechod.map

dist_man_MANS = docs/man/echoctl.1 docs/man/libechod.3 docs/man/echod.json.5 docs/man/echod.8

# Each is FILE:PLACE. Not through _DATA: Automake would define DATA, which names the benchmarks' input.
INSTALLED_FILES = \
	'client/echod.pc:$(libdir)/pkgconfig/echod.pc' \
	'$(srcdir)/ctl/completion.bash:$(datadir)/bash-completion/completions/echoctl' \
	'$(srcdir)/systemd/echod.service.in:$(systemddir)/system/echod.service' \
	'$(srcdir)/systemd/echod.socket:$(systemddir)/system/echod.socket' \
	'$(srcdir)/systemd/user/echod.service.in:$(prefix)/lib/systemd/user/echod.service' \
	'$(srcdir)/systemd/sysusers.conf:$(prefix)/lib/sysusers.d/echod.conf'
CONFIG_FILE = $(DESTDIR)$(sysconfdir)/echod/echod.json

install-data-local: client/echod.pc
	set -e; for pair in $(INSTALLED_FILES); do \
		place="$(DESTDIR)$${pair#*:}"; $(MKDIR_P) "$${place%/*}"; \
		sed 's|[@]bindir@|$(bindir)|; s|[@]sysconfdir@|$(sysconfdir)|' "$${pair%%:*}" >"$$place"; \
		chmod 644 "$$place"; \
	done
	$(MKDIR_P) '$(DESTDIR)$(sysconfdir)/echod'
	test -e '$(CONFIG_FILE)' || $(INSTALL_DATA) $(srcdir)/systemd/echod.json '$(CONFIG_FILE)'

uninstall-local:
	for pair in $(INSTALLED_FILES); do rm -f "$(DESTDIR)$${pair#*:}"; done
	if cmp -s $(srcdir)/systemd/echod.json '$(CONFIG_FILE)'; then rm '$(CONFIG_FILE)'; fi

noinst_PROGRAMS = client/examples/train
client_examples_train_LDADD = libechod.la -lm

# The unit tests need nothing beyond the build. Those through the daemon need PYTHON with
# tests/requirements.txt.
TESTS = \
	tests/unit/test_augment tests/unit/test_jpeg tests/unit/test_order tests/unit/test_schedule \
	tests/unit/test_store tests/unit/test_text tests/unit/test_tuner
check_PROGRAMS = $(TESTS) tests/e2e/c_client tests/e2e/without_io_uring
LDADD = $(CORE_LIBS)
tests_e2e_c_client_LDADD = libechod.la
tests_e2e_without_io_uring_LDADD =
check_PROGRAMS += tests/e2e/faulty_echod
tests_e2e_faulty_echod_SOURCES = daemon/main.c tests/e2e/inject.c
tests_e2e_faulty_echod_LDFLAGS = \
	-Wl,--wrap=request_progressed,--wrap=pread,--wrap=fsync,--wrap=jpeg_read_header \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=aligned_alloc \
	-Wl,--wrap=strdup,--wrap=vasprintf,--wrap=memfd_create,--wrap=pthread_create

# Needs a build by clang --with-sanitizers=fuzzer-no-link,address,undefined.
EXTRA_PROGRAMS = tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = \
	tests/fuzz/files.c tests/fuzz/fuzzer.c tests/fuzz/jpeg.c tests/fuzz/targets.h tests/fuzz/texts.c \
	tests/fuzz/trainer.c
tests_fuzz_fuzzer_LDFLAGS = -XCClinker -fsanitize=fuzzer

if CUDA
lib_LTLIBRARIES += libechod-cuda.la
include_HEADERS += client/cuda/echod_cuda.h
libechod_cuda_la_SOURCES = \
	client/cuda/driver.c client/cuda/driver.h client/cuda/pins.c client/cuda/pins.h \
	client/cuda/upload.c
libechod_cuda_la_LIBADD = libechod.la -ldl
libechod_cuda_la_LDFLAGS = \
	-version-info 1:0:0 -Wl,--version-script=$(srcdir)/client/cuda/libechod-cuda.map
CLEANFILES = client/cuda/kernel.fatbin

client/cuda/upload.lo: client/cuda/kernel.fatbin
client/cuda/kernel.fatbin: client/cuda/kernel.cu client/normalize.h client/echod.h
	$(AM_V_GEN)$(MKDIR_P) client/cuda && $(NVCC) --fatbin --fmad=false $(NVCC_ARCHITECTURES) \
		-I$(srcdir) $(srcdir)/client/cuda/kernel.cu -o $@

check_PROGRAMS += tests/gpu/cuda_client
tests_gpu_cuda_client_LDADD = libechod-cuda.la libechod.la -ldl
check_LTLIBRARIES = tests/gpu/libcuda.la
tests_gpu_libcuda_la_SOURCES = tests/gpu/driver_double.c
tests_gpu_libcuda_la_LDFLAGS = -rpath $(libdir) -version-info 1:0:0

gpu-kit: all tests/gpu/cuda_client
	$(IN_TREE) $(srcdir)/tests/gpu/make_kit.py gpu-kit
else
gpu-kit:
	@echo 'configure found no nvcc, so there is no GPU code to check' >&2; false
endif

check-gpu: gpu-kit
	PATH="$$(dirname '$(PYTHON)'):$$PATH" gpu-kit/run

# Python can't load a sanitized library, so such a build borrows that of a plain one.
ECHOD_LIBRARY = $(abs_builddir)/.libs/libechod.so
IN_TREE = ECHOD_BUILD='$(abs_builddir)' ECHOD_LIBRARY='$(ECHOD_LIBRARY)' PYTHONDONTWRITEBYTECODE=1 \
	PYTHONPATH='$(abs_srcdir)/client/python:$(abs_srcdir)/tests/e2e' $(PYTHON)

E2E = *
check-e2e: all $(check_PROGRAMS) $(check_LTLIBRARIES)
	set -f; names='$(E2E)'; set -- $$names; set +f; \
	$(IN_TREE) -m pytest -p no:cacheprovider $(PYTEST_FLAGS) \
		$$(for name; do echo $(srcdir)/tests/e2e/test_$$name.py; done)

demo: all
	$(IN_TREE) $(srcdir)/client/examples/demo.py $${DATA:+"$$DATA"}

bench: all
	$(IN_TREE) $(srcdir)/tests/bench/peers.py "$$DATA" --suites photos \
		--only 'DataLoader, Pillow' 'echod, first pass' echod 'echod, factor 4'

bench-peers: all
	$(IN_TREE) $(srcdir)/tests/bench/peers.py "$$DATA" $(BENCH_FLAGS)

bench-scaling: all
	$(IN_TREE) $(srcdir)/tests/bench/scaling.py "$$DATA"

FUZZ_SECONDS = 600
fuzz: echod tests/fuzz/fuzzer
	$(IN_TREE) $(srcdir)/tests/fuzz/run.py $(FUZZ_SECONDS) $(FUZZ_FLAGS)

check-faults: all $(check_PROGRAMS)
	$(IN_TREE) $(srcdir)/tests/e2e/faults.py $(BENCH_FLAGS)

check-limits: all
	$(IN_TREE) $(srcdir)/tests/bench/refusals.py

soak: all
	$(IN_TREE) $(srcdir)/tests/bench/soak.py $(BENCH_FLAGS)

bench-size: all
	$(IN_TREE) $(srcdir)/tests/bench/size.py $(BENCH_FLAGS)

# In a build of its own, which is made on the way.
coverage:
	$(srcdir)/bootstrap coverage

reproduce: all
	$(IN_TREE) $(srcdir)/tests/bench/reproduce.py $(BENCH_FLAGS)

bench-echo: all
	$(IN_TREE) $(srcdir)/tests/bench/echoing.py "$$DATA" $(BENCH_FLAGS)

bench-torch: all
	$(IN_TREE) $(srcdir)/tests/bench/pytorch.py "$$DATA" $(BENCH_FLAGS)

bench-sources: all
	$(IN_TREE) $(srcdir)/tests/bench/sources.py $(BENCH_FLAGS)

check-photos: all tests/unit/test_jpeg
	$(IN_TREE) $(srcdir)/tests/bench/fidelity.py "$$DATA"

lint:
	cd $(srcdir) && PYTHON='$(PYTHON)' CUDA_CPPFLAGS='$(CUDA_CPPFLAGS)' .ci/lint

.PHONY: bench-size check-faults check-limits coverage fuzz soak
.PHONY: reproduce bench bench-peers bench-scaling
.PHONY: bench-echo bench-sources bench-torch check-e2e check-gpu check-photos demo gpu-kit lint

EXTRA_DIST = \
	.ci .clang-format .clang-tidy LICENSE MANIFEST.in README.md bootstrap client/examples/demo.py \
	client/libechod.map client/python docs pyproject.toml setup.py tests/bench tests/requirements.txt \
	tests/check-arm tests/check-install tests/fuzz/findings tests/fuzz/run.py tests/released \
	tests/unit/check.h \
	client/cuda/kernel.cu client/cuda/libechod-cuda.map client/examples/imagenet.py \
	$(DASHBOARD) client/examples/Dockerfile client/examples/sidecar.yaml ctl/completion.bash debian \
	systemd tests/check-packages tests/check-service tests/readme_example.py tests/e2e/schemathesis.toml \
	tests/gpu/check_torch.py tests/gpu/make_kit.py tests/gpu/run

dist-hook:
	cp $(srcdir)/tests/e2e/*.py $(distdir)/tests/e2e
	chmod -R u+w $(distdir)
	find $(distdir) \( -name __pycache__ -o -name '*.egg-info' -o -name '*.so' \) -prune -exec rm -r {} +
