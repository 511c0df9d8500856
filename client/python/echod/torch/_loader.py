"""A loader for PyTorch, in place of a DataLoader."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple

import torch

from .. import loader
from ..batch import Batch, Lease, Unpacker
from ._convert import Converter, CudaConverter
from ._prefetch import Prefetcher


class _Made(NamedTuple):
    receive: Callable[[], Any]
    rows: Batch


class Dataset:
    """What scripts ask of `loader.dataset`."""

    def __init__(self, samples: int | None, classes: list[str] | None) -> None:
        self._samples = samples
        self.classes = classes

    def __len__(self) -> int:
        if self._samples is None:
            raise TypeError("this source's samples haven't been counted")
        return self._samples


class Sampler(Dataset):
    """What scripts ask of `loader.sampler`. Its length is this rank's samples in an epoch."""

    def __init__(self, samples: int | None, set_epoch: Callable[[int], None]) -> None:
        super().__init__(samples, None)
        self.set_epoch = set_epoch


class Loader(loader.Loader):
    """Yields the fields in order, as tensors on `device`. Takes all that `echod.Loader` does.

    Images are [B, C, H, W] in channels_last. Unless `dtype` is uint8, they are scaled to 0..1 and
    then normalised. `transform` gets that tuple and returns what the loop gets. With it, or with a
    CUDA device, each batch is made on another thread during the step before it.
    """

    batch_sampler = None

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
        place = torch.device("cpu" if device is None else device)
        on_gpu = place.type == "cuda"
        self._converter = (CudaConverter if on_gpu else Converter)(place, dtype, mean, std)
        self.device, self.dtype = self._converter.device, dtype
        self._transform = transform
        self._works_ahead = on_gpu or transform is not None
        self._prefetcher = Prefetcher()
        self._ahead: Future[_Made | None] | None = None
        self._handed_step = self._handed_at = 0
        self._pid = os.getpid()
        super().__init__(name, **settings)
        self._unpacker = Unpacker(self._field_names, self._converter.image_maker)
        for field, about in self.fields.items():
            if about["as"] == "image":
                self._converter.check_channels(field, about["channels"])
        self.drop_last = not self._evaluation
        self._latest: Batch | None = None

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.samples, self.classes)

    @property
    def sampler(self) -> Sampler:
        own = self.samples and len(range(self.rank, self.samples, self.world_size))
        return Sampler(own if self._evaluation else len(self) * self.batch_size, self.set_epoch)

    @property
    def latest(self) -> Batch | None:
        """The `step`, `ids`, `uses` and `bad` of the batch that was yielded last."""
        return self._latest

    @property
    def step(self) -> int:
        return self._handed_step if self._ahead else super().step

    def _make(self, timing: tuple[int, int] | None) -> _Made | None:
        taken = self._take(self._prefetcher.cancelled, timing)
        if taken is None:
            return None
        with self._converter.working():
            rows, value = self._convert(*taken)
            receive = self._converter.handover(self._transform(value) if self._transform else value)
        return _Made(receive, rows)

    def _convert(self, lease: Lease, copy: bool) -> tuple[Batch, tuple[Any, ...]]:
        batch = self._unpacker.unpack(lease, copy)
        return batch, self._converter.assemble(batch.take_fields(), lease)

    def _make_ahead(self, timing: tuple[int, int]) -> Future[_Made | None]:
        self._handed_step = super().step
        future = self._ahead = self._prefetcher.submit(lambda: self._make(timing))
        return future

    def _receive_ahead(self) -> _Made | None:
        asked_at = time.monotonic_ns()
        future = self._ahead or self._make_ahead((0, 0))
        waited = not future.done()
        wait([future])
        if future.exception():
            self._seek(self._handed_step)  # so that the batch isn't lost, should the loop go on
        made, now = future.result(), time.monotonic_ns()
        busy = asked_at - self._handed_at if self._handed_at else 0
        self._make_ahead((busy, now - asked_at if waited else 0))
        self._handed_at = now
        return made

    def __next__(self) -> Any:
        if self._works_ahead:
            made = self._receive_ahead() if self._pid == os.getpid() else self._make(None)
            assert made is not None
            self._latest, value = made.rows, made.receive()
        else:
            taken = self._take()
            assert taken is not None
            self._latest, value = self._convert(*taken)
        if self._latest.bad:
            self._warn_of(self._latest)
        return value

    def _stop_ahead(self) -> None:
        future, self._ahead = self._ahead, None
        self._handed_at = 0
        if future and self._pid == os.getpid():
            self._prefetcher.cancelled.set()
            wait([future])
            self._prefetcher.cancelled.clear()

    def _seek(self, step: int) -> None:
        step_before = self.step
        self._stop_ahead()
        super()._seek(step_before)
        super()._seek(step)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._seek(self.step)
        super().load_state_dict(state)

    def close(self) -> None:
        if self._handle is None:
            return
        self._stop_ahead()
        self._prefetcher.stop()
        if self._pid == os.getpid():
            self._converter.close()
        super().close()
