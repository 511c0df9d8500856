"""ctypes over libechod-cuda, which is loaded only when a loader needs it."""

from __future__ import annotations

import ctypes
from ctypes import c_void_p
from pathlib import Path

from . import _native
from .batch import Lease
from .errors import Error


def _load() -> ctypes.CDLL:
    core = Path(_native.library_path())
    try:
        library = ctypes.CDLL(str(core.with_name(core.name.replace("libechod", "libechod-cuda"))))
    except OSError as cause:
        raise Error(f"echod was built without nvcc ({cause})") from None
    library.echod_cuda_error.restype = ctypes.c_char_p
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

    def upload(self, lease: Lease, field: bytes, wanted: _native.Format, address: int) -> None:
        arguments = (lease.handle, field, ctypes.byref(wanted), c_void_p(address))
        self._check(self._library.echod_cuda_upload(self._handle, *arguments))

    def release(self, lease: Lease) -> None:
        """Takes the batch out of the lease, to be released once it has been copied."""
        handle, lease.handle = lease.handle, c_void_p()
        self._check(self._library.echod_cuda_release(self._handle, handle))

    def close(self) -> None:
        handle, self._handle = self._handle, c_void_p()
        self._library.echod_cuda_close(handle)
