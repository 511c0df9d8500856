"""Pickles values with their arrays and tensors out of band, so that those are copied only once."""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

Buffers = Sequence[Any]
_PLAIN_KINDS = "biufc"
_PROTOCOL = 5


def _array(buffer: Any, dtype: str, shape: tuple[int, ...], axes: list[int] | None) -> Any:
    array = np.frombuffer(buffer, dtype).reshape(shape)
    return array.transpose(axes) if axes else array


def _tensor(
    buffer: Any, dtype: torch.dtype, shape: tuple[int, ...], axes: list[int] | None
) -> torch.Tensor:
    tensor = torch.from_numpy(np.frombuffer(buffer, np.uint8)).view(dtype).view(shape)
    return tensor.permute(axes) if axes else tensor


def _subclass(tensor: torch.Tensor, kind: Any, attributes: dict[str, Any]) -> torch.Tensor:
    made: torch.Tensor = tensor.as_subclass(kind)
    vars(made).update(attributes)
    return made


def _axis_orders(strides: Sequence[int]) -> tuple[list[int], list[int]]:
    """The axes as they lie in memory, and the order that undoes that."""
    stored = sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))
    return stored, sorted(range(len(stored)), key=stored.__getitem__)


def _reduce_array(array: Any) -> Any:
    if array.dtype.kind not in _PLAIN_KINDS or not array.size:
        return NotImplemented
    axes = None
    if not array.flags.c_contiguous:
        stored, axes = _axis_orders(array.strides)
        array = np.ascontiguousarray(array.transpose(stored))
    return _array, (pickle.PickleBuffer(array), array.dtype.str, array.shape, axes)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its bytes, its shape and its attributes say all about it."""
    kind = type(tensor)
    return (
        kind.__reduce_ex__ is torch.Tensor.__reduce_ex__
        and kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested)
        and tensor.numel() > 0
    )


def _reduce_tensor(tensor: torch.Tensor) -> Any:
    if not is_plain(tensor):
        return NotImplemented
    if type(tensor) is not torch.Tensor or vars(tensor):
        return _subclass, (tensor.as_subclass(torch.Tensor), type(tensor), vars(tensor))
    axes = None
    if not tensor.is_contiguous():
        stored, axes = _axis_orders(tensor.stride())
        tensor = tensor.permute(stored).contiguous()
    flat = tensor.resolve_conj().resolve_neg().as_strided((tensor.numel(),), (1,))
    buffer = pickle.PickleBuffer(flat.view(torch.uint8).numpy().data)
    return _tensor, (buffer, tensor.dtype, tuple(tensor.shape), axes)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return _reduce_array(value)
        return _reduce_tensor(value) if isinstance(value, torch.Tensor) else NotImplemented


def dump(value: object) -> list[memoryview]:
    """The pickle, and then its buffers, which still are the value's own memory."""
    text = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(text, _PROTOCOL, buffer_callback=buffers.append).dump(value)
    return [text.getbuffer(), *(buffer.raw() for buffer in buffers)]


def dump_in_one(value: object) -> memoryview:
    """For a message. Plain pickle would send all of a tensor of indices with each index."""
    text = io.BytesIO()
    _Pickler(text, _PROTOCOL).dump(value)
    return text.getbuffer()


def load(parts: Buffers) -> Any:
    """The value's arrays and tensors lie in `parts`."""
    return pickle.loads(parts[0], buffers=parts[1:])
