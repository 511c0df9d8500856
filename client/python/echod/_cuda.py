"""ctypes over libechod-cuda and the CUDA driver, which are loaded only when a loader needs them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import c_void_p
from pathlib import Path

from . import _native
from .batch import Lease
from .errors import Error

_CAPTURE_MODE_RELAXED = 2


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:  # under ROCm, torch's devices are called "cuda" too
        return None


@contextlib.contextmanager
def apart_from_captures() -> Iterator[None]:
    """Keeps this thread's allocations from invalidating a graph that another thread captures."""
    driver, mode = _driver(), ctypes.c_int(_CAPTURE_MODE_RELAXED)
    if driver:
        driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        if driver:
            driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


def _load() -> ctypes.CDLL:
    core = Path(_native.library_path())
    try:
        library = ctypes.CDLL(str(core.with_name(core.name.replace("libechod", "libechod-cuda"))))
    except OSError as cause:
        raise Error(
            f"{cause}; install libechod-cuda1, or build echod where there is clang"
        ) from None
    library.echod_cuda_error.restype = library.echod_cuda_warning.restype = ctypes.c_char_p
    return library


class Uploader:
    def __init__(self, device: int, stream: int) -> None:
        self._library = _load()
        self._handle = c_void_p()
        self._check(
            self._library.echod_cuda_open(device, c_void_p(stream), ctypes.byref(self._handle))
        )

    def _check(self, result: int) -> None:
        if result < 0:
            raise Error(self._library.echod_cuda_error().decode(errors="replace"))

    def upload(
        self, lease: Lease, field: bytes, wanted: _native.Format, scratch: int, out: int
    ) -> str | None:
        """Returns the cause, the first time that something makes uploads slower."""
        arguments = (lease.handle, field, ctypes.byref(wanted), c_void_p(scratch), c_void_p(out))
        self._check(self._library.echod_cuda_upload_through(self._handle, *arguments))
        warning: bytes | None = self._library.echod_cuda_warning(self._handle)
        return warning.decode(errors="replace") if warning else None

    def release(self, lease: Lease) -> None:
        """Takes the batch out of the lease, to be released once it has been copied."""
        handle, lease.handle = lease.handle, c_void_p()
        self._check(self._library.echod_cuda_release(self._handle, handle))

    def close(self) -> None:
        handle, self._handle = self._handle, c_void_p()
        self._library.echod_cuda_close(handle)
