"""The loader: one trainer's attachment to a stream."""

from __future__ import annotations

import ctypes
import errno
import json
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from . import _api, _native, _ranks, _source, daemon
from .batch import Batch, Lease, Unpacker
from .errors import BadSampleWarning, Error, StallWarning

# Waits are cut into pieces, so that Ctrl-C works whichever thread the signal reaches.
_WAIT_MS = 100
_STALL_SECONDS = 30
# Beyond this many held slots, batches are copied, so the daemon keeps slots to fill.
_FREE_SLOTS, _ALWAYS_HELD = 4, 2

# A retune at a step this far past the foremost rank's is ahead of all that daemons have fixed.
_RETUNE_LEAD = 6

_loaders: weakref.WeakSet[Loader] = weakref.WeakSet()


def _unlock_in_child() -> None:
    """The thread that held a lock at the fork doesn't exist in the child."""
    for loader in _loaders:
        loader._lock = threading.Lock()


os.register_at_fork(after_in_child=_unlock_in_child)


class Loader:
    """Takes batches from a stream of the local daemon.

    With a name alone it attaches to that stream. With settings it creates the stream first, and
    without a name that stream goes away once idle. `echo=` affects this job alone. With `direct`,
    an image field is a list of read-only rows that stay in the echo store. If the daemon goes
    away, the loader waits `reconnect` seconds for another.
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
        reconnect: float = 60,
        **settings: Any,
    ) -> None:
        self._lock = threading.Lock()
        _loaders.add(self)
        self._may_start = "source" in settings and not (runtime_dir or os.environ.get("ECHOD_DIR"))
        self._runtime_dir = self._find_daemon(runtime_dir)
        echo = settings.pop("echo", None)
        stream = self._find_or_create(name, settings)
        self.name: str = stream["name"]
        self.classes: list[str] | None = stream["info"]["classes"]
        self.fields: dict[str, dict[str, Any]] = stream["info"]["fields"]

        place = _ranks.place(rank, world_size, stream["mode"] == "eval")
        if job is None and place[1] > 1:
            job = _ranks.job()
        options = _native.Options(
            ctypes.sizeof(_native.Options),
            os.fsencode(self._runtime_dir),
            None if job is None else str(job).encode(),
            None if echo is None else _api.encode(echo),
            *place,
            _native.DIRECT if direct else 0,
            int(min(max(reconnect, 0) * 1000, 2**32 - 1)),
        )
        handle = ctypes.c_void_p()
        _native.check(_native.attach(self.name.encode(), options, handle))
        self._handle = handle

        info = self._info = _native.info(handle)[0]
        self.job: str = info.job.decode(errors="replace")
        self.rank: int = info.rank
        self.world_size: int = info.world_size
        self.batch_size: int = info.batch_size
        self._evaluation = bool(info.evaluation)
        self._field_names = info.field_names[: info.field_count]
        self._unpacker = Unpacker(self._field_names)
        self._most_held = max(info.slots - _FREE_SLOTS, _ALWAYS_HELD)
        self._note_lengths()

    def _note_lengths(self) -> None:
        self.samples: int | None = self._info.samples or None
        self._epoch_steps: int = self._info.epoch_steps

    def _find_daemon(self, runtime_dir: str | os.PathLike[str] | None) -> str:
        try:
            found = _native.find_daemon(runtime_dir)
        except Error:
            if not self._may_start:
                raise
            return daemon.start_own()
        # Only the user's own daemon is ours to start again.
        self._may_start = self._may_start and os.path.exists(os.path.join(found, "log"))
        return found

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
        if not self._epoch_steps:
            raise TypeError("this evaluation's length is unknown until it has been read once")
        return self._epoch_steps

    def __bool__(self) -> bool:
        return True

    def _take(
        self, cancelled: threading.Event | None = None, timing: tuple[int, int] | None = None
    ) -> tuple[Lease, bool] | None:
        """Returns a batch, and whether slots are so few that it should be copied."""
        lease, waited_ms, warn_at_ms = Lease(), 0, _STALL_SECONDS * 1000
        while not (cancelled and cancelled.is_set()):
            with self._lock:
                handle = self._open_handle()
                if timing:
                    _native.report_step(handle, *timing)
                result = _native.next_batch(handle, _WAIT_MS, lease.handle)
                if result == 0:
                    if not self._epoch_steps:
                        self._note_lengths()
                    return lease, _native.held(handle) > self._most_held
                if result not in (-errno.EINTR, -errno.ETIMEDOUT):
                    _native.check(result)
                connected = _native.connected(handle)
            if not connected and self._may_start:
                self._find_daemon(None)
            waited_ms += _WAIT_MS * (result == -errno.ETIMEDOUT)
            if waited_ms >= warn_at_ms:
                self._warn_of_stall(waited_ms // 1000)
                warn_at_ms *= 4
        return None

    def _warn_of_stall(self, seconds: int) -> None:
        try:
            path = _api.stream_path(self.name, "/stats")
            stats = _api.request(self._runtime_dir, "GET", path, seconds=2)
            cause = "; ".join(stats["warnings"]) or stats["advice"]
        except Error as error:
            cause = str(error)
        message = f'no batch from the stream "{self.name}" for {seconds} seconds: {cause}'
        warnings.warn(message, StallWarning, stacklevel=4)

    @staticmethod
    def _warn_of(batch: Batch) -> None:
        for bad in batch.bad:
            warnings.warn(bad.message, BadSampleWarning, stacklevel=3)

    def __next__(self) -> Batch:
        taken = self._take()
        assert taken is not None
        batch = self._unpacker.unpack(*taken)
        if batch.bad:
            self._warn_of(batch)
        return batch

    def __iter__(self) -> Iterator[Any]:
        """Training goes on to the next epoch boundary. An evaluation starts over."""
        if self._evaluation:
            self._seek(self.step + -self.step % len(self) if self._epoch_steps else 0)
        yield next(self)
        while not self._epoch_steps or self.step % self._epoch_steps:
            yield next(self)

    def state_dict(self) -> dict[str, Any]:
        """Plain JSON values. It counts the batches that were handed out, and needs no daemon."""
        with self._lock:
            state: dict[str, Any] = json.loads(_native.save_state(self._open_handle()))
        return {**state, "step": self.step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Goes on where the state was saved, with its retunes. A refused state changes nothing."""
        with self._lock:
            _native.check(_native.load_state(self._open_handle(), _api.encode(state)))

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, unless the next batch is already inside it."""
        if not self._epoch_steps:
            return  # an evaluation, whose loops are all alike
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

    def retune_all(self, factor: float | str | None = None, **changes: Any) -> int:
        """Retunes the job on all its machines at one step. Every rank must call it."""
        distributed, steps = _ranks.distributed(), [self.step]
        if distributed:
            steps *= distributed.get_world_size()
            distributed.all_gather_object(steps, self.step)
        try:
            return self.retune(factor, **{"step": max(steps) + _RETUNE_LEAD, **changes})
        finally:
            if distributed:
                distributed.all_gather_object(steps, self.step)  # no rank runs ahead meanwhile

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
