"""A loader for PyTorch, in place of a DataLoader."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._attachment import Attachment
from .._tasks import Task
from ..batch import Batch, Lease, Unpacker
from ..errors import Error
from . import _frameworks
from ._convert import Converter, CudaConverter
from ._prefetch import Prefetcher


class _Made(NamedTuple):
    receive: Callable[[], Any]
    rows: Batch


class _Ahead(NamedTuple):
    step: int
    task: Task[_Made | None]

    def done(self) -> bool:
        return self.task.done


class Loader(_frameworks.Loader):
    """Yields the fields in order, as tensors on `device`. Takes all that `echod.Loader` does.

    Images are [B, C, H, W] in channels_last. Unless `dtype` is uint8, they are scaled to 0..1 and
    then normalised. `transform` gets that tuple and returns what the loop gets. With it, or with a
    CUDA device, each batch is made on another thread during the step before it.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | str = torch.float32,
        mean: Any = None,
        std: Any = None,
        transform: Callable[[tuple[Any, ...]], Any] | None = None,
        **settings: Any,
    ) -> None:
        if isinstance(dtype, str):  # the stream's setting, for a token file
            settings["dtype"], dtype = dtype, torch.float32
        self.dtype, self._mean, self._std, self._transform = dtype, mean, std, transform
        self._has_own_device = device is not None
        self._make_converter(torch.device("cpu" if device is None else device))
        self._prefetcher = Prefetcher()
        self._ahead: _Ahead | None = None
        self._handed_at = 0
        self._pid = os.getpid()
        super().__init__(name, **settings)
        self._unpacker = Unpacker(self._attachment.field_names, self._converter.image_maker)
        for field, about in self.fields.items():
            if about["as"] == "image":
                self._converter.check_channels(field, about["channels"])
        self.drop_last = not self._evaluation
        self._latest: Batch | None = None

    def _make_converter(self, device: torch.device) -> None:
        on_gpu = device.type == "cuda"
        kind = CudaConverter if on_gpu else Converter
        self._converter = kind(device, self.dtype, self._mean, self._std)
        self.device = self._converter.device
        self._works_ahead = on_gpu or self._transform is not None

    def _place_on(self, device: torch.device) -> None:
        if self._has_own_device or device.type == self.device.type:
            return
        with self._lock:
            self._pause()
            self._converter.close()
            self._make_converter(device)
            self._unpacker = Unpacker(self._attachment.field_names, self._converter.image_maker)

    @property
    def latest(self) -> Batch | None:
        """The `step`, `ids`, `uses` and `bad` of the batch that was yielded last."""
        return self._latest

    def _convert(self, lease: Lease, copy: bool) -> tuple[tuple[Any, ...], Batch]:
        batch = self._unpacker.unpack(lease, copy)
        return self._converter.assemble(batch.take_fields(), lease), batch

    def _make_ahead(self, attachment: Attachment, step: int, timing: tuple[int, int]) -> _Ahead:
        def make(task: Task[_Made | None]) -> _Made | None:
            taken = attachment.take(step, task, timing)
            if taken is None:
                return None
            with self._converter.working():
                value, rows = self._convert(*taken)
                value = self._transform(value) if self._transform else value
                return _Made(self._converter.handover(value), rows)

        ahead = _Ahead(step, Task(make))
        self._prefetcher.submit(ahead.task)
        self._ahead = ahead
        return ahead

    def _receive_ahead(self, attachment: Attachment, step: int) -> _Made:
        asked_at, ahead = time.monotonic_ns(), self._ahead
        if not ahead or ahead.step != step or ahead.task.cancelled or self._pid != os.getpid():
            ahead = self._make_ahead(attachment, step, (0, 0))
        waited = not ahead.done()
        made, now = ahead.task.result(), time.monotonic_ns()
        if made is None:
            raise Error("this loader is closed")
        busy = asked_at - self._handed_at if self._handed_at else 0
        self._make_ahead(attachment, step + 1, (busy, now - asked_at if waited else 0))
        self._handed_at = now
        return made

    def _produce(self, attachment: Attachment, step: int) -> tuple[Any, Batch]:
        if self._works_ahead:
            receive, rows = self._receive_ahead(attachment, step)
            value = receive()
        else:
            taken = attachment.take(step)
            assert taken is not None
            value, rows = self._convert(*taken)
        self._latest = rows
        return value, rows

    if TYPE_CHECKING:

        def __next__(self) -> Any: ...

    def _pause(self) -> None:
        self._prefetcher.cancel()
        self._handed_at = 0

    def close(self) -> None:
        if self._closed:
            return
        super().close()
        self._prefetcher.stop()
        if self._pid == os.getpid():
            self._converter.close()

    def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not is_finalizing():  # module globals may be gone by then
            self.close()
