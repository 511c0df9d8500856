"""Turns native batches into torch tensors on a device."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .. import _native
from ..batch import Lease, Maker, array_maker, ragged_shapes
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


class Converter:
    """Makes images on the CPU, and moves them where another device is asked for."""

    def __init__(self, device: torch.device, dtype: torch.dtype, mean: Any, std: Any) -> None:
        if dtype not in _TYPES:
            raise Error(f"dtype: want uint8, float32, float16 or bfloat16, got {dtype}")
        if dtype == torch.uint8 and (mean is not None or std is not None):
            raise Error(
                "mean and std need a floating-point dtype, as uint8 images stay as they are"
            )
        self._device, self.dtype, self._on_host = device, dtype, device.type == "cpu"
        self._mean, self._std = _per_channel("mean", mean, 0), _per_channel("std", std, 1)
        self._format = _native.Format(_TYPES[dtype], (*self._mean * 3,)[:3], (*self._std * 3,)[:3])

    @property
    def device(self) -> torch.device:
        return self._device

    def check_channels(self, field: str, channels: int) -> None:
        if channels < max(len(self._mean), len(self._std)):
            raise Error(f'mean and std have 3 values, but the field "{field}" has 1 channel')

    def _on_cpu(self, tensor: _native.Tensor, wanted: _native.Format) -> torch.Tensor:
        dtype = torch.uint8 if wanted.type == _native.UINT8 else self.dtype
        images = torch.empty(tensor.shape[:4], dtype=dtype, device="cpu")
        _native.check(_native.convert(tensor, wanted, images.data_ptr()))
        return images

    def _ragged_images(self, tensor: _native.Tensor) -> list[torch.Tensor]:
        shapes = ragged_shapes(tensor)
        counts = list(map(math.prod, shapes))
        levels = torch.empty(sum(counts), dtype=self.dtype, device="cpu")
        _native.check(_native.convert(tensor, self._format, levels.data_ptr()))
        rows = torch.split(self.move(levels), counts)
        return [row.view(shape).permute(2, 0, 1) for row, shape in zip(rows, shapes)]

    def image_maker(self, field: bytes, tensor: _native.Tensor) -> Maker:
        """Its images are [B, C, H, W], or if they are ragged a list of [C, H, W]."""
        if tensor.widths:
            return lambda lease, copy: self._ragged_images(tensor)
        return self._stack_maker(field, tensor)

    def _stack_maker(self, field: bytes, tensor: _native.Tensor) -> Maker:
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

    def note_request(self) -> None:
        """Call on the thread that trains, each time that it asks for a batch."""

    def idle_ns(self, waited_ns: int) -> int:
        """How much of the wait since that request the device had no work of the trainer's."""
        return waited_ns

    def follow_training(self) -> None:
        """Call within `working`. Later work comes after all that was queued before the request."""

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """The context in which a batch is made and transformed."""
        return contextlib.nullcontext()

    def handover(self, value: Any) -> Callable[[], Any]:
        """Call within `working`. The result gives the value to the thread that trains."""
        return lambda: value

    def close(self) -> None:
        pass
