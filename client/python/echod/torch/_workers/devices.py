"""Pins batches on a thread, and moves them to the trainer's device."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

import torch
from torch.utils.data._utils.pin_memory import pin_memory


def pinning(
    wanted: bool, device: torch.device | None
) -> tuple[Callable[[Any], Any] | None, Callable[[], None] | None]:
    """What pins a batch, and what its thread must do first. Both are None without a GPU."""
    to_gpu = device is not None and device.type == "cuda"
    if not (wanted or to_gpu) or not torch.cuda.is_available():
        return None, None
    index = device.index if device is not None and to_gpu else None
    # A new thread would make a context on the first GPU.
    own = torch.cuda.current_device() if index is None else index
    return pin_memory, functools.partial(torch.cuda.set_device, own)


def moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value.to(device, non_blocking=device.type == "cuda")
    if callable(getattr(value, "to", None)) and not isinstance(value, Mapping):
        return value.to(device)
    if isinstance(value, Mapping):
        mapping = copy.copy(value) if isinstance(value, MutableMapping) else {}
        for key, part in value.items():
            mapping[key] = moved(part, device)
        return mapping
    if isinstance(value, (list, tuple)):
        parts = [moved(part, device) for part in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, moved(getattr(value, field.name), device))
    return value
