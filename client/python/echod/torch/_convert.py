"""Turns native batches into torch tensors on a device."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import _cuda, _native
from ..batch import Lease, Maker, array_maker
from ..errors import Error

_TYPES = {
    torch.uint8: _native.UINT8,
    torch.float32: _native.FLOAT32,
    torch.float16: _native.FLOAT16,
    torch.bfloat16: _native.BFLOAT16,
}


def _per_channel(name: str, given: Any, default: float) -> list[float]:
    values = torch.as_tensor(default if given is None else given).flatten().float()
    if len(values) not in (1, 3) or not values.isfinite().all() or (default and not values.all()):
        raise Error(f"{name}: want 1 or 3 numbers{', none 0' if default else ''}, got {given!r}")
    return values.tolist()


def _tensors_in(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (Mapping, list, tuple)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors_in(part)


class Converter:
    """Makes images on the CPU, and moves them where another device is asked for."""

    def __init__(self, device: torch.device, dtype: torch.dtype, mean: Any, std: Any) -> None:
        if dtype not in _TYPES:
            raise Error(f"dtype: want uint8, float32, float16 or bfloat16, got {dtype}")
        if dtype == torch.uint8 and (mean is not None or std is not None):
            raise Error(
                "mean and std need a floating-point dtype, as uint8 images stay as they are"
            )
        self.device, self.dtype, self._on_host = device, dtype, device.type == "cpu"
        self._mean, self._std = _per_channel("mean", mean, 0), _per_channel("std", std, 1)
        self._format = _native.Format(_TYPES[dtype], (*self._mean * 3,)[:3], (*self._std * 3,)[:3])

    def check_channels(self, field: str, channels: int) -> None:
        if channels < max(len(self._mean), len(self._std)):
            raise Error(f'mean and std have 3 values, but the field "{field}" has 1 channel')

    def _on_cpu(self, tensor: _native.Tensor, wanted: _native.Format) -> torch.Tensor:
        dtype = torch.uint8 if wanted.type == _native.UINT8 else self.dtype
        images = torch.empty(tensor.shape[:4], dtype=dtype, device="cpu")
        _native.check(_native.convert(tensor, wanted, images.data_ptr()))
        return images

    def image_maker(self, field: bytes, tensor: _native.Tensor) -> Maker:
        """Its images are [B, C, H, W]."""
        in_place = array_maker(field, tensor) if self.dtype == torch.uint8 and tensor.data else None

        def make(lease: Lease, copy: bool) -> torch.Tensor:
            if in_place and not copy:  # NumPy turns the axes in a fraction of torch's time
                return self.move(torch.from_numpy(in_place(lease, False).transpose(0, 3, 1, 2)))
            return self.move(self._on_cpu(tensor, self._format)).permute(0, 3, 1, 2)

        return make

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self._on_host else tensor.to(self.device)

    def _as_tensors(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self.move(torch.from_numpy(value))
        return list(map(self._as_tensors, value)) if type(value) is list else value

    def assemble(self, fields: Sequence[Any], lease: Lease) -> tuple[Any, ...]:
        return tuple(map(self._as_tensors, fields))

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which a batch is made and transformed."""
        return contextlib.nullcontext()

    def handover(self, value: Any) -> Callable[[], Any]:
        """Call within `working`. The result gives the value to the thread that trains."""
        return lambda: value

    def close(self) -> None:
        pass


class CudaConverter(Converter):
    """Copies uint8 on a stream of its own, through libechod-cuda or else through torch."""

    def __init__(self, device: torch.device, dtype: torch.dtype, mean: Any, std: Any) -> None:
        index = torch.cuda.current_device() if device.index is None else device.index
        super().__init__(torch.device("cuda", index), dtype, mean, std)
        self._stream = torch.cuda.Stream(self.device)  # type: ignore[no-untyped-call]
        self._checked: set[bytes] = set()
        self._uploader: _cuda.Uploader | None = None
        try:
            self._uploader = _cuda.Uploader(index, self._stream.cuda_stream)
        except Error as cause:
            self._fall_back(str(cause))

    def _fall_back(self, why: str) -> None:
        warnings.warn(f"echod uses torch's slower copy to the GPU: {why}", stacklevel=2)
        self.close()

    def image_maker(self, field: bytes, tensor: _native.Tensor) -> Maker:
        return lambda lease, copy: self._images(lease, field, tensor).permute(0, 3, 1, 2)

    def _images(self, lease: Lease, field: bytes, tensor: _native.Tensor) -> torch.Tensor:
        if self._uploader:
            images = torch.empty(tensor.shape[:4], dtype=self.dtype, device=self.device)
            self._uploader.upload(lease, field, self._format, images.data_ptr())
            if field in self._checked or torch.equal(
                images.cpu(), self._on_cpu(tensor, self._format)
            ):
                self._checked.add(field)
                return images
            self._fall_back("libechod-cuda's first batch differs from the CPU's")
        levels = self.move(self._on_cpu(tensor, _native.Format(_native.UINT8)))
        if self.dtype == torch.uint8:
            return levels
        mean, std = (self.move(torch.tensor(v, device="cpu")) for v in (self._mean, self._std))
        return levels.float().div_(255).sub_(mean).div_(std).to(self.dtype)

    def move(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.pin_memory().to(self.device, non_blocking=True)

    def assemble(self, fields: Sequence[Any], lease: Lease) -> tuple[Any, ...]:
        tensors = super().assemble(fields, lease)
        if self._uploader:
            self._uploader.release(lease)
        return tensors

    def working(self) -> contextlib.AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream)

    def handover(self, value: Any) -> Callable[[], Any]:
        ready = self._stream.record_event()

        def receive() -> Any:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(ready)
            # Else the allocator would give their memory to the next upload while a step uses it.
            for tensor in _tensors_in(value):
                if tensor.device == self.device:
                    tensor.record_stream(stream)
            return value

        return receive

    def close(self) -> None:
        uploader, self._uploader = self._uploader, None
        if uploader:
            uploader.close()
