"""Batches, whose arrays keep their ring slot for as long as they live."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from . import _native

_NUMBER_TYPES: dict[int, np.dtype[Any]] = {
    _native.INT64: np.dtype(np.int64),
    _native.FLOAT32: np.dtype(np.float32),
}


class BadSample(NamedTuple):
    id: int
    message: str


class Batch(Mapping[str, Any]):
    """One step's fields by name, in the stream's order.

    `ids` has each row's place in the source, and `uses` its use number, where 0 is fresh.
    `bad` lists the samples that were replaced in this batch, or dropped from it.
    """

    __slots__ = ("_fields", "bad", "ids", "step", "uses")

    def __init__(
        self,
        fields: dict[str, Any],
        step: int,
        ids: npt.NDArray[np.int64],
        uses: npt.NDArray[np.int64],
        bad: list[BadSample],
    ) -> None:
        self._fields = fields
        self.step = step
        self.ids = ids
        self.uses = uses
        self.bad = bad

    def __getitem__(self, name: str) -> Any:
        try:
            return self._fields[name]
        except KeyError:
            raise KeyError(f"no field {name!r}; the stream has {list(self._fields)}") from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return f"<echod.Batch step={self.step} rows={len(self.ids)} fields={list(self._fields)}>"


class Lease:
    """Holds a native batch, and releases it when the last array on it has gone."""

    __slots__ = ("handle",)
    _release = _native.release  # module globals may be gone at exit

    def __init__(self) -> None:
        self.handle = ctypes.c_void_p()

    def __del__(self) -> None:
        self._release(self.handle)


class _Memory:
    """The base object of an array on shared memory."""

    __slots__ = ("__array_interface__", "_lease")

    def __init__(self, lease: Lease, address: int, shape: tuple[int, ...], read_only: bool) -> None:
        self._lease = lease
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": shape,
            "data": (address, read_only),
        }


def _numbers(address: int, rows: int, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """Copied, so that a list of labels kept for metrics holds no slot."""
    return np.frombuffer(bytearray(ctypes.string_at(address, rows * dtype.itemsize)), dtype)


def images_of(lease: Lease, field: bytes, tensor: _native.Tensor, copy: bool) -> Any:
    shape = tuple(tensor.shape)
    to_array = np.array if copy else np.asarray
    if tensor.data:
        return to_array(_Memory(lease, tensor.data, shape, False))
    return [to_array(_Memory(lease, row, shape[1:], True)) for row in tensor.rows[: shape[0]]]


ImageMaker = Callable[[Lease, bytes, _native.Tensor, bool], Any]


def _value(lease: Lease, field: bytes, rows: int, copy: bool, images: ImageMaker) -> Any:
    tensor = _native.field(lease.handle, field)[0]
    kind = tensor.type
    if kind == _native.UINT8:
        return images(lease, field, tensor, copy)
    if kind in _NUMBER_TYPES:
        return _numbers(tensor.data, rows, _NUMBER_TYPES[kind])
    values = list(map(ctypes.string_at, tensor.rows[:rows], tensor.lengths[:rows]))
    return [value.decode() for value in values] if kind == _native.TEXT else values


def wrap(
    lease: Lease, names: dict[str, bytes], copy: bool, images: ImageMaker = images_of
) -> Batch:
    """With `copy`, the batch is in the process's own memory and doesn't need the lease."""
    info = _native.batch_info(lease.handle)[0]
    rows, int64 = info.rows, _NUMBER_TYPES[_native.INT64]
    fields = {name: _value(lease, encoded, rows, copy, images) for name, encoded in names.items()}
    bad = [
        BadSample(sample[0].id, sample[0].message.decode()) for sample in info.bad[: info.bad_count]
    ]
    return Batch(
        fields, info.step, _numbers(info.ids, rows, int64), _numbers(info.uses, rows, int64), bad
    )
