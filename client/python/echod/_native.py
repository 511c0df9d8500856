"""ctypes declarations for libechod, which mirror echod.h."""

from __future__ import annotations

import ctypes
import os
from ctypes import (
    POINTER,
    c_char_p,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint,
    c_uint32,
    c_uint64,
    c_void_p,
)
from pathlib import Path
from typing import Any

from .errors import Error

DIRECT = 1
UINT8, INT64, FLOAT32, TEXT, BYTES, FLOAT16, BFLOAT16 = range(7)
_PATH_BYTES = 4096


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("runtime_dir", c_char_p),
        ("job", c_char_p),
        ("echo", c_char_p),
        ("rank", c_int32),
        ("world_size", c_int32),
        ("flags", c_uint32),
        ("reconnect_ms", c_uint32),
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("job", c_char_p),
        ("field_names", POINTER(c_char_p)),
        ("samples", c_uint64),
        ("epoch_steps", c_uint64),
        ("field_count", c_uint32),
        ("batch_size", c_uint32),
        ("rank", c_uint32),
        ("world_size", c_uint32),
        ("slots", c_uint32),
        ("evaluation", c_uint32),
    )


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("rows", POINTER(c_void_p)),
        ("lengths", POINTER(c_size_t)),
        ("shape", c_int64 * 8),
        ("dimensions", c_uint32),
        ("type", c_uint32),
        ("is_image", c_uint32),
    )


class Format(ctypes.Structure):
    _fields_ = (("type", c_uint32), ("mean", ctypes.c_float * 3), ("std", ctypes.c_float * 3))


class BadSample(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("message", c_char_p))


class BatchInfo(ctypes.Structure):
    _fields_ = (
        ("step", c_uint64),
        ("ids", c_void_p),
        ("uses", c_void_p),
        ("bad", POINTER(POINTER(BadSample))),
        ("rows", c_uint32),
        ("bad_count", c_uint32),
        ("ring", c_uint64),
    )


def library_path() -> str:
    bundled = Path(__file__).with_name("libechod.so")
    return os.environ.get("ECHOD_LIBRARY") or (
        str(bundled) if bundled.exists() else "libechod.so.1"
    )


try:
    _blocking = ctypes.CDLL(library_path())
    # Calls that return at once keep the GIL: getting it back can take milliseconds.
    _instant = ctypes.PyDLL(library_path())
except OSError as cause:
    raise ImportError(f"echod cannot load its library ({cause}); install it with pip") from cause


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[f"echod_{name}"]
    function.restype = result
    function.argtypes = arguments
    return function


attach = _declare(_blocking, "attach", c_int, c_char_p, POINTER(Options), POINTER(c_void_p))
detach = _declare(_blocking, "detach", None, c_void_p)
next_batch = _declare(_blocking, "next", c_int, c_void_p, c_int, POINTER(c_void_p))
load_state = _declare(_blocking, "load_state", c_int, c_void_p, c_char_p)
convert = _declare(_blocking, "convert", c_int, POINTER(Tensor), POINTER(Format), c_void_p)
connected = _declare(_instant, "connected", c_int, c_void_p)
report_step = _declare(_instant, "report_step", None, c_void_p, c_uint64, c_uint64)
_save_state = _declare(_instant, "save_state", c_int, c_void_p, POINTER(c_void_p))
info = _declare(_instant, "info", POINTER(Info), c_void_p)
step = _declare(_instant, "step", c_uint64, c_void_p)
seek = _declare(_instant, "seek", c_int, c_void_p, c_uint64)
held = _declare(_instant, "held", c_uint, c_void_p)
batch_info = _declare(_instant, "batch_info", c_void_p, c_void_p)
field = _declare(_instant, "field", POINTER(Tensor), c_void_p, c_char_p)
release = _declare(_instant, "release", None, c_void_p)
_error = _declare(_instant, "error", c_char_p)
_find_daemon = _declare(_blocking, "find_daemon", c_int, c_char_p, c_char_p, c_size_t)


def check(result: int) -> None:
    if result < 0:
        raise Error(_error().decode(errors="replace"))


def find_daemon(runtime_dir: str | os.PathLike[str] | None) -> str:
    found = ctypes.create_string_buffer(_PATH_BYTES)
    check(_find_daemon(runtime_dir and os.fsencode(runtime_dir), found, len(found)))
    return os.path.abspath(os.fsdecode(found.value))


def save_state(handle: c_void_p) -> bytes:
    text = c_void_p()
    check(_save_state(handle, text))
    try:
        return ctypes.string_at(text)
    finally:
        ctypes.CDLL(None).free(text)
