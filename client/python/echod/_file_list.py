"""Hands a list of files, perhaps with labels, to the daemon as a table on disk."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .errors import Error

# The daemon takes requests of up to 16 MiB.
_LONGEST_REQUEST_BYTES = 15 << 20
_UNUSED_SECONDS = 90 * 24 * 3600


def is_too_long(paths: Sequence[object]) -> bool:
    return len(json.dumps(paths, default=str)) > _LONGEST_REQUEST_BYTES


def _plain(value: Any) -> Any:
    """NumPy's, pandas's and torch's values, and sets."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    raise Error(f"labels: want numbers, names, or lists of them, got {value!r}")


def _folder() -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(
        os.environ.get("ECHOD_LIST_DIR") or os.path.join(cache, "echod", "lists")
    ).absolute()


def _rows(paths: Sequence[str], labels: Any) -> Iterable[str]:
    encode = json.JSONEncoder(default=_plain).encode
    if labels is None:
        return (f'{{"file_name":{encode(path)}}}\n' for path in paths)
    if isinstance(labels, (str, bytes, dict)) or not isinstance(labels, Iterable):
        raise Error(
            f"labels: want a list with one label for each file, got {type(labels).__name__}"
        )
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    if len(labels) != len(paths):
        raise Error(f"labels: there are {len(labels)} of them, for {len(paths)} files")
    return (
        f'{{"file_name":{encode(path)},"label":{encode(label)}}}\n'
        for path, label in zip(paths, labels)
    )


def write(paths: Sequence[str], labels: Any = None) -> str:
    """Returns the table's path, which depends only on what it holds, so all ranks share it."""
    text = "".join(_rows(paths, labels)).encode()
    folder = _folder()
    table = folder / f"v1-{hashlib.sha256(text).hexdigest()[:32]}.jsonl"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not table.exists():
            with tempfile.NamedTemporaryFile(dir=folder, prefix="v1-", delete=False) as draft:
                draft.write(text)
            # A daemon of another user must read it too. The folder's mode decides who else can.
            os.chmod(draft.name, 0o644 if "ECHOD_LIST_DIR" in os.environ else 0o600)
            with contextlib.suppress(FileExistsError):
                try:
                    os.link(draft.name, table)  # unlike a rename, it leaves another rank's alone
                except PermissionError:
                    os.replace(draft.name, table)
            Path(draft.name).unlink(missing_ok=True)
    except OSError as error:
        raise Error(
            f"source: cannot write the list of files to {folder}: {error.strerror}; "
            "set ECHOD_LIST_DIR to a folder that you can write and the daemon can read"
        ) from None
    with contextlib.suppress(OSError):
        # The daemon takes a new time of change for new data, so use is noted as an access.
        os.utime(table, ns=(time.time_ns(), table.stat().st_mtime_ns))
        for old in folder.glob("v1-*"):
            if time.time() - old.stat().st_atime > _UNUSED_SECONDS:
                old.unlink()
    return str(table)
