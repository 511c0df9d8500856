"""Calls to the daemon's HTTP API on its unix socket."""

from __future__ import annotations

import http.client
import json
import os
import socket
from typing import Any
from urllib.parse import quote

import numpy as np

from .errors import Error

_MAX_SOCKET_PATH = 107


class _Connection(http.client.HTTPConnection):
    def __init__(self, runtime_dir: str, seconds: float | None) -> None:
        super().__init__("localhost")
        self._seconds = seconds
        self._runtime_dir = runtime_dir

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self._seconds)
        path = os.path.join(self._runtime_dir, "api.sock")
        folder = os.open(self._runtime_dir, os.O_PATH | os.O_DIRECTORY)
        try:
            fits = len(os.fsencode(path)) <= _MAX_SOCKET_PATH
            self.sock.connect(path if fits else f"/proc/self/fd/{folder}/api.sock")
        finally:
            os.close(folder)


def _plain(value: object) -> object:
    if isinstance(value, (np.generic, np.ndarray)):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{value!r} is not a number, string, list or dict")


def encode(settings: object) -> bytes:
    try:
        return json.dumps(settings, default=_plain, allow_nan=False).encode()
    except (TypeError, ValueError) as cause:
        raise Error(f"settings must be plain JSON values: {cause}") from None


def stream_path(name: str, part: str = "") -> str:
    return f"/v1/streams/{quote(name, safe='')}{part}"


def request(
    runtime_dir: str, method: str, path: str, body: object = None, seconds: float | None = None
) -> dict[str, Any]:
    """There is no time limit by default, as indexing a large source takes as long as it takes."""
    connection = _Connection(runtime_dir, seconds)
    try:
        connection.request(method, path, None if body is None else encode(body))
        response = connection.getresponse()
        reply: dict[str, Any] = json.load(response)
    except (OSError, ValueError, http.client.HTTPException) as cause:
        raise Error(f"the daemon in {runtime_dir} gave no answer ({cause}); see its log") from None
    finally:
        connection.close()
    if response.status >= http.HTTPStatus.BAD_REQUEST:
        raise Error(reply["error"]["message"])
    return reply
