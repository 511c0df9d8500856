"""Brings batches to a CUDA device, and keeps the rules of CUDA and of torch's allocator."""

from __future__ import annotations

import contextlib
import gc
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from .. import _cuda, _native
from ..batch import Lease, Maker
from ..errors import Error
from ._convert import Converter

# These lead to the whole program, and hold nothing that was made for one batch.
_LONG_LIVED = (type, types.ModuleType, types.FrameType, types.CodeType, torch.nn.Module)


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    """Looks into objects of any class, as the garbage collector does."""
    seen, unvisited = set(), [value]
    while unvisited:
        part = unvisited.pop()
        if id(part) in seen or isinstance(part, _LONG_LIVED):
            continue
        seen.add(id(part))
        if isinstance(part, torch.Tensor):
            yield part
        elif isinstance(part, types.FunctionType):
            unvisited += part.__closure__ or ()
        else:
            unvisited += filter(gc.is_tracked, gc.get_referents(part))


def _mark(stream: torch.cuda.Stream) -> torch.cuda.Event:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record(stream)
    return event


class CudaConverter(Converter):
    """Copies uint8 on a stream of its own, through libechod-cuda or else through torch.

    It leaves CUDA alone until the first batch is asked for. Launchers choose a process's GPU, and
    some fork, after the script has made its loaders.
    """

    def __init__(self, device: torch.device, dtype: torch.dtype, mean: Any, std: Any) -> None:
        super().__init__(device, dtype, mean, std)
        if (device.index or 0) >= torch.cuda.device_count():
            raise Error(
                f"device: there is no {device}; torch sees {torch.cuda.device_count()} GPUs"
            )
        self._checked: set[bytes] = set()
        self._uploader: _cuda.Uploader | None = None
        self._stream: torch.cuda.Stream
        self._asked: torch.cuda.Event | None = None

    @property
    def device(self) -> torch.device:
        if self._device.index is None:
            return torch.device("cuda", torch.cuda.current_device())
        return self._device

    def _open(self) -> None:
        self._device = self.device
        # torch reuses the streams of a pool. In the usual one, a graph might be captured on ours.
        self._stream = torch.cuda.Stream(self._device, priority=-1)  # type: ignore[no-untyped-call]
        try:
            self._uploader = _cuda.Uploader(self._device.index, self._stream.cuda_stream)
        except Error as cause:
            self._fall_back(str(cause))

    def _fall_back(self, why: str) -> None:
        warnings.warn(f"echod uses torch's slower copy to the GPU: {why}", stacklevel=2)
        self.close()

    def note_request(self) -> None:
        if self._asked is None:
            self._open()
        # Only a thread that is on this device can be asked without making a context on another.
        here = torch.cuda.current_device() == self._device.index
        if here and torch.cuda.is_current_stream_capturing():
            raise Error(
                "a batch can't be taken while a CUDA graph is captured; take it before, and copy "
                "it into the graph's inputs"
            )
        self._asked = _mark(torch.cuda.current_stream(self._device))

    def idle_ns(self, waited_ns: int) -> int:
        if not waited_ns or not self._asked or not self._asked.query():  # type: ignore[no-untyped-call]
            return 0
        now = _mark(torch.cuda.current_stream(self._device))
        now.synchronize()  # at once, as the stream is empty
        return min(waited_ns, int(self._asked.elapsed_time(now) * 1e6))

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        # A thread starts on GPU 0. Going back there, as leaving a stream does, makes a context.
        torch.cuda.set_device(self._device)
        with _cuda.apart_from_captures(), torch.cuda.stream(self._stream):
            yield

    def follow_training(self) -> None:
        assert self._asked is not None
        self._stream.wait_event(self._asked)

    def _stack_maker(self, field: bytes, tensor: _native.Tensor) -> Maker:
        return lambda lease, copy: self._images(lease, field, tensor).permute(0, 3, 1, 2)

    def _upload(self, lease: Lease, field: bytes, tensor: _native.Tensor) -> torch.Tensor:
        assert self._uploader is not None
        # Both come from torch's cache, which knows this stream and can make room.
        images = levels = torch.empty(tensor.shape[:4], dtype=torch.uint8, device=self._device)
        if self.dtype != torch.uint8:
            images = torch.empty(tensor.shape[:4], dtype=self.dtype, device=self._device)
        slowdown = self._uploader.upload(
            lease, field, self._format, levels.data_ptr(), images.data_ptr()
        )
        if slowdown:
            warnings.warn(f"echod's copy to the GPU is slower: {slowdown}", stacklevel=2)
        if field not in self._checked and len(images):
            if not torch.equal(images.cpu(), self._on_cpu(tensor, self._format)):
                raise Error("libechod-cuda's first batch differs from the CPU's")
            self._checked.add(field)
        return images

    def _images(self, lease: Lease, field: bytes, tensor: _native.Tensor) -> torch.Tensor:
        if self._uploader:
            try:
                return self._upload(lease, field, tensor)
            except Error as cause:
                self._fall_back(str(cause))
        levels = self.move(self._on_cpu(tensor, _native.Format(_native.UINT8)))
        if self.dtype == torch.uint8:
            return levels
        # Given a plain number to divide by, torch multiplies by its inverse, which rounds twice.
        scale, mean, std = (
            self.move(torch.tensor(values, dtype=torch.float32, device="cpu"))
            for values in ([255], self._mean, self._std)
        )
        return levels.float().div_(scale).sub_(mean).div_(std).to(self.dtype)

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory().to(self._device, non_blocking=True)

    def assemble(self, fields: Sequence[Any], lease: Lease) -> tuple[Any, ...]:
        tensors = super().assemble(fields, lease)
        if self._uploader:
            self._uploader.release(lease)
        return tensors

    def handover(self, value: Any) -> Callable[[], Any]:
        ready = self._stream.record_event()
        tensors = [tensor for tensor in _tensors_in(value) if tensor.device == self._device]

        def receive() -> Any:
            stream = torch.cuda.current_stream(self._device)
            stream.wait_event(ready)
            # Else the allocator would give their memory to the next upload while a step uses it.
            for tensor in tensors:
                tensor.record_stream(stream)
            return value

        return receive

    def close(self) -> None:
        uploader, self._uploader = self._uploader, None
        if uploader:
            uploader.close()
