"""The loader: one trainer's attachment to a stream."""

from __future__ import annotations

import ctypes
import errno
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from . import _api, _native, _source
from .batch import Batch, Lease, wrap
from .errors import BadSampleWarning, Error

# Waits are cut into pieces, so that Ctrl-C works whichever thread the signal reaches.
_WAIT_MS = 100
# Beyond this many held slots, batches are copied, so the daemon keeps slots to fill.
_FREE_SLOTS, _ALWAYS_HELD = 4, 2


def _distributed() -> Any:
    """torch.distributed if the program has initialised it. Never imports torch."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _place(rank: int | None, world_size: int | None, evaluation: bool) -> tuple[int, int]:
    """-1 leaves a value to the launcher's variables."""
    for name, value, least in (("rank", rank, 0), ("world_size", world_size, 1)):
        if value is not None and not (hasattr(value, "__index__") and least <= value < 2**31):
            raise Error(f"{name}: want a whole number from {least}, got {value!r}")
    if evaluation and world_size is None:
        return 0, 1
    if distributed := _distributed():
        world_size = distributed.get_world_size() if world_size is None else world_size
        if rank is None and world_size > 1:
            rank = distributed.get_rank()
    return -1 if rank is None else rank, -1 if world_size is None else world_size


class Loader:
    """Takes batches from a stream of the local daemon.

    With a name alone it attaches to that stream. With settings it creates the stream first, and
    without a name that stream goes away once idle. `echo=` affects this job alone. With `direct`,
    an image field is a list of read-only rows that stay in the echo store.
    """

    _handle: ctypes.c_void_p | None = None

    def __init__(
        self,
        name: str | None = None,
        *,
        rank: int | None = None,
        world_size: int | None = None,
        job: str | None = None,
        runtime_dir: str | os.PathLike[str] | None = None,
        direct: bool = False,
        **settings: Any,
    ) -> None:
        self._lock = threading.Lock()
        self._runtime_dir = _native.find_daemon(runtime_dir)
        echo = settings.pop("echo", None)
        stream = self._find_or_create(name, settings)
        self.name: str = stream["name"]
        self.classes: list[str] | None = stream["info"]["classes"]

        options = _native.Options(
            ctypes.sizeof(_native.Options),
            os.fsencode(self._runtime_dir),
            None if job is None else str(job).encode(),
            None if echo is None else _api.encode(echo),
            *_place(rank, world_size, stream["mode"] == "eval"),
            _native.DIRECT if direct else 0,
        )
        handle = ctypes.c_void_p()
        _native.check(_native.attach(self.name.encode(), options, handle))
        self._handle = handle

        info = _native.info(handle)[0]
        self.job: str = info.job.decode(errors="replace")
        self.rank: int = info.rank
        self.world_size: int = info.world_size
        self.batch_size: int = info.batch_size
        self.samples: int = info.samples
        self._epoch_steps: int = info.epoch_steps
        self._evaluation = bool(info.evaluation)
        self._most_held: int = max(info.slots - _FREE_SLOTS, _ALWAYS_HELD)
        self._fields = {name.decode(): name for name in info.field_names[: info.field_count]}

    def _find_or_create(self, name: str | None, settings: dict[str, Any]) -> dict[str, Any]:
        if name and not settings:
            return _api.request(self._runtime_dir, "GET", _api.stream_path(name))
        if "source" in settings:
            settings["source"] = _source.resolve(settings["source"])
        return _api.request(self._runtime_dir, "POST", "/v1/streams", {**settings, "name": name})

    def _open_handle(self) -> ctypes.c_void_p:
        if self._handle is None:
            raise Error("this loader is closed")
        return self._handle

    @property
    def step(self) -> int:
        """The step of the next batch."""
        with self._lock:
            return int(_native.step(self._open_handle()))

    def _seek(self, step: int) -> None:
        with self._lock:
            _native.check(_native.seek(self._open_handle(), step))

    def __len__(self) -> int:
        return self._epoch_steps

    def __next__(self) -> Batch:
        lease = Lease()
        result = -errno.EINTR
        while result in (-errno.EINTR, -errno.ETIMEDOUT):
            with self._lock:
                handle = self._open_handle()
                result = _native.next_batch(handle, _WAIT_MS, lease.handle)
                held = _native.held(handle)
        _native.check(result)
        batch = wrap(lease, self._fields, held > self._most_held)
        for bad in batch.bad:
            warnings.warn(bad.message, BadSampleWarning, stacklevel=2)
        return batch

    def __iter__(self) -> Iterator[Batch]:
        """Training goes on to the next epoch boundary. An evaluation starts over."""
        left = -self.step % len(self)
        if self._evaluation:
            self._seek(self.step + left)
        return (next(self) for _ in range(left if left and not self._evaluation else len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless the next batch is already inside it."""
        if not 0 <= epoch * len(self) < 2**63:
            raise Error(f"set_epoch: want a whole number from 0, got {epoch!r}")
        if self.step // len(self) != epoch:
            self._seek(epoch * len(self))

    def retune(self, factor: float | str | None = None, **changes: Any) -> int:
        """Changes this job's echo settings, and returns the first step affected.

        Takes `factor`, `at`, `buffer`, `schedule` and `max_factor`, and `step` to name that step.
        """
        self._open_handle()
        body = {"factor": factor, **changes, "job": self.job}
        reply = _api.request(self._runtime_dir, "POST", _api.stream_path(self.name, "/echo"), body)
        return int(reply["jobs"][0]["step"])

    def retunes(self) -> list[dict[str, Any]]:
        """This job's retunes so far, each with its step, its settings and its reason."""
        self._open_handle()
        reply = _api.request(self._runtime_dir, "GET", _api.stream_path(self.name, "/echo"))
        return [each for job in reply["jobs"] if job["job"] == self.job for each in job["retunes"]]

    def stats(self) -> dict[str, Any]:
        """The stream's stats. `factor`, `at`, `ratio` and the other verdicts are this job's."""
        stats = _api.request(self._runtime_dir, "GET", _api.stream_path(self.name, "/stats"))
        verdicts = ("factor", "at", "ratio", "stall", "step_seconds", "bottleneck", "advice")
        for job in stats["jobs"]:
            if job["job"] == self.job:
                stats.update({key: job[key] for key in verdicts})
        return stats

    def close(self) -> None:
        """Detaches. Batches in hand stay valid."""
        handle, self._handle = self._handle, None
        if handle is not None:
            with self._lock:
                _native.detach(handle)

    def __enter__(self) -> Loader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if not sys.is_finalizing():
            self.close()

    def __reduce__(self) -> str:
        raise TypeError("an echod.Loader can't be pickled; make one in each process")
