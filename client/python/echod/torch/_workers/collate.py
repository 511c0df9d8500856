"""torch's default_collate, stacking straight into the memory that the trainer will read."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils import collate as torch_collate

from .memory import Bytes
from .values import is_plain

Allocate = Callable[[int], Bytes]
# Smaller rows are copied twice in less time than it takes to look at each.
_WORTH_CHECKING_BYTES = 8 << 10
_STOCK = {
    torch.Tensor: torch_collate.collate_tensor_fn,
    np.ndarray: torch_collate.collate_numpy_array_fn,
}


def _stack_tensors(
    rows: Sequence[torch.Tensor], *, collate_fn_map: Any = None, allocate: Allocate | None = None
) -> Any:
    first = rows[0]
    if first.is_nested or first.layout is not torch.strided:
        return _STOCK[torch.Tensor](rows, collate_fn_map=collate_fn_map)  # for its message
    dtype, shape = first.dtype, (len(rows), *first.shape)
    if not is_plain(first) or any(row.dtype is not dtype or row.requires_grad for row in rows):
        return torch.stack(tuple(rows))
    if allocate is None:
        return torch.stack(tuple(rows), out=torch.empty(shape, dtype=dtype, device="cpu"))
    memory = allocate(len(rows) * first.numel() * first.element_size())
    return torch.stack(tuple(rows), out=torch.from_numpy(memory).view(dtype).view(shape))


def _stack_arrays(
    rows: Sequence[Any], *, collate_fn_map: Any = None, allocate: Allocate | None = None
) -> Any:
    """Making a tensor of each row first, as torch does, takes ten times as long."""
    first = rows[0]
    dtype, shape = first.dtype, (len(rows), *first.shape)
    if first.size and dtype.kind in "biufc" and dtype.isnative:
        if allocate and first.nbytes >= _WORTH_CHECKING_BYTES:
            if all(isinstance(row, np.ndarray) and row.dtype == dtype for row in rows):
                out = allocate(len(rows) * first.nbytes).view(dtype).reshape(shape)
                with contextlib.suppress(ValueError):  # torch has the message for unequal rows
                    return torch.from_numpy(np.stack(rows, out=out))
        else:
            with contextlib.suppress(ValueError):
                stacked = np.array(rows, order="C")
                if stacked.dtype == dtype and stacked.shape == shape:
                    return torch.from_numpy(stacked)
    return _STOCK[np.ndarray](rows, collate_fn_map=collate_fn_map)


def _stackers(allocate: Allocate | None) -> dict[Any, Any]:
    """For the types whose rule the user hasn't replaced."""
    rules: dict[Any, Any] = torch_collate.default_collate_fn_map
    return {
        kind: functools.partial(ours, allocate=allocate)
        for kind, ours in ((torch.Tensor, _stack_tensors), (np.ndarray, _stack_arrays))
        if rules.get(kind) in (_STOCK[kind], ours)
    }


def collate(function: Callable[[Any], Any], samples: Any, allocate: Allocate | None) -> Any:
    """A user's own function never gets shared memory, as it might keep a batch for later."""
    if function is not torch_collate.default_collate:
        return function(samples)
    rules = {**torch_collate.default_collate_fn_map, **_stackers(allocate)}
    return torch_collate.collate(samples, collate_fn_map=rules)


def avoid_torchs_shared_memory() -> None:
    """In a worker, torch stacks into a new file of /dev/shm, which only its own loader needs."""
    for kind, stack in _stackers(None).items():
        torch_collate.default_collate_fn_map[kind] = stack.func
