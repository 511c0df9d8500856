"""Finds the operations of the daemon that do what torchvision's transforms do.

Only exact classes count, since a subclass may do anything. torchvision is never imported here.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

Operation = dict[str, Any]

_TO_TENSOR = {"ToTensor", "PILToTensor", "ToImage"}
_KEEPS_LEVELS = {"PILToTensor", "ToImage"}
_POINTWISE = {"Normalize", "ConvertImageDtype", "ToDtype", "ToPureTensor"}
_FIXES_SIZE = {"random_resized_crop", "center_crop", "random_crop"}
# On a uint8 tensor, these give what they give on a Pillow image. Colour operations don't.
_SAME_ON_TENSORS = {*_FIXES_SIZE, "resize", "flip", "vertical_flip", "pad"}
_MAY_BE_SKIPPED = {
    "color_jitter",
    "gaussian_blur",
    "rand_augment",
    "trivial_augment",
    "auto_augment",
    "rotation",
    "affine",
}
_MOST_OPERATIONS = 16


class _Differs(Exception):
    """Says why the daemon can't do a transform."""


def class_name(transform: object) -> str | None:
    """Of one of torchvision's own transforms."""
    kind = type(transform)
    return kind.__name__ if kind.__module__.startswith("torchvision.transforms.") else None


def _is_v2(transform: object) -> bool:
    return ".v2." in type(transform).__module__


def title(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def flatten(transform: Any) -> list[Any]:
    if class_name(transform) == "Compose":
        return [step for part in transform.transforms for step in flatten(part)]
    return [] if transform is None else [transform]


def apply(steps: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for step in steps:
        value = step(value)
    return value


def level_table(steps: Sequence[Any]) -> torch.Tensor:
    """What the steps make of each level in each channel, as they themselves compute it."""
    levels = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)
    table: torch.Tensor = apply(steps, importlib.import_module("PIL.Image").fromarray(levels))
    return table.as_subclass(torch.Tensor).reshape(3, 256).contiguous()


def _plain(value: Any) -> Any:
    value = getattr(value, "value", value)  # of an enumeration
    return [_plain(part) for part in value] if isinstance(value, (tuple, list)) else value


def _one_or_all(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _interpolation(transform: Any, allowed: Sequence[str]) -> str:
    given = _plain(transform.interpolation)
    name = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}.get(given, given)
    if name not in allowed:
        raise _Differs(f"the daemon lacks its interpolation, {name}")
    return str(name)


def _parameters(transform: Any, op: str, names: str) -> Operation:
    operation: Operation = {"op": op}
    for name in names.split():
        value = _plain(getattr(transform, name))
        if name == "interpolation":
            resizes = op in ("resize", "random_resized_crop")
            others = ("bicubic", "lanczos") if resizes else ()
            value = _interpolation(transform, ("nearest", "bilinear", *others))
        elif name in ("size", "fill", "padding"):
            if isinstance(value, (dict, str)) or (name == "size" and value is None):
                raise _Differs(f"the daemon lacks its kind of {name}")
            value = _one_or_all(value)
        if value is not None:
            operation[name] = value
    return operation


def _random_crop(transform: Any) -> Operation:
    names = "size padding pad_if_needed fill padding_mode"
    operation = _parameters(transform, "random_crop", names)
    if _is_v2(transform) and "padding" in operation:
        left, right, top, bottom = operation["padding"]
        operation["padding"] = [left, top, right, bottom]
    return operation


def _random_apply(transform: Any) -> Operation:
    steps = [step for part in transform.transforms for step in flatten(part)]
    operation = _operation(steps[0]) if len(steps) == 1 else {"op": None}
    if operation["op"] not in _MAY_BE_SKIPPED:
        raise _Differs("the daemon can't skip what it holds as one")
    return {**operation, "p": transform.p * operation.get("p", 1)}


def _auto_augment(transform: Any) -> Operation:
    stock = type(transform)(transform.policy)
    if any(vars(transform).get(key) != vars(stock).get(key) for key in ("policies", "_policies")):
        raise _Differs("its policies were changed")
    return _parameters(transform, "auto_augment", "policy interpolation fill")


_OPERATIONS: dict[str, tuple[str, str] | Callable[[Any], Operation]] = {
    "RandomResizedCrop": ("random_resized_crop", "size scale ratio interpolation"),
    "Resize": ("resize", "size max_size interpolation"),
    "CenterCrop": ("center_crop", "size"),
    "RandomCrop": _random_crop,
    "Pad": ("pad", "padding fill padding_mode"),
    "RandomHorizontalFlip": ("flip", "p"),
    "RandomVerticalFlip": ("vertical_flip", "p"),
    "RandomRotation": ("rotation", "degrees interpolation expand center fill"),
    "RandomAffine": ("affine", "degrees translate scale shear interpolation center fill"),
    "ColorJitter": ("color_jitter", "brightness contrast saturation hue"),
    "RandomGrayscale": ("grayscale", "p"),
    "GaussianBlur": ("gaussian_blur", "kernel_size sigma"),
    "RandomSolarize": ("solarize", "threshold p"),
    "RandAugment": ("rand_augment", "num_ops magnitude num_magnitude_bins interpolation fill"),
    "TrivialAugmentWide": ("trivial_augment", "num_magnitude_bins interpolation fill"),
    "AutoAugment": _auto_augment,
    "RandomApply": _random_apply,
}


def _operation(transform: Any) -> Operation:
    rule = _OPERATIONS.get(class_name(transform) or "")
    if rule is None:
        raise _Differs("the daemon has no such operation")
    return rule(transform) if callable(rule) else _parameters(transform, *rule)


def _check_on_tensor(transform: Any, operation: Operation) -> None:
    resizes_alike = "interpolation" not in operation or (
        _is_v2(transform)
        and transform.antialias
        and operation["interpolation"] in ("bilinear", "bicubic")
    )
    if operation["op"] not in _SAME_ON_TENSORS or not resizes_alike:
        raise _Differs("on a tensor it gives other pixels than the daemon's operation")


def _fixes_size(operation: Operation, fixed: bool) -> bool:
    if operation["op"] in _FIXES_SIZE or isinstance(operation.get("size"), list):
        return True
    return fixed and not operation.get("expand")


@dataclasses.dataclass
class Translation:
    steps: list[Any]
    operations: dict[int, Operation]  # by the place of the step that each stands for
    reason: str = ""  # why the daemon stops where it does

    @property
    def rest(self) -> list[Any]:
        return [step for place, step in enumerate(self.steps) if place not in self.operations]

    @property
    def rest_is_pointwise(self) -> bool:
        """Whether it makes a tensor, each value of which depends on one level and its channel."""
        names = [class_name(step) for step in self.rest]
        return bool(names) and names[0] in _TO_TENSOR and set(names[1:]) <= _POINTWISE

    def with_fixed_size(self) -> Translation:
        """Python gets its images from batches, in which all have one size."""
        fixed, last = False, -1
        for place, operation in self.operations.items():
            fixed = _fixes_size(operation, fixed)
            last = place if fixed else last
        kept = {place: each for place, each in self.operations.items() if place <= last}
        if kept and len(kept) == len(self.operations):
            return self
        return Translation(self.steps, kept, "no step that the daemon has gives images one size")


def translate(transform: Any) -> Translation:
    """Takes the leading steps, for a Pillow image."""
    found, on_tensor = Translation(flatten(transform), {}), False
    for place, step in enumerate(found.steps):
        if class_name(step) in _KEEPS_LEVELS and not on_tensor:
            on_tensor = True
            continue
        try:
            if class_name(step) in _TO_TENSOR | _POINTWISE:
                raise _Differs("the daemon works on 8-bit images")
            operation = _operation(step)
            if on_tensor:
                _check_on_tensor(step, operation)
            if len(found.operations) == _MOST_OPERATIONS:
                raise _Differs(f"the daemon takes {_MOST_OPERATIONS} operations")
        except _Differs as why:
            found.reason = f"{title(step)}: {why}"
            break
        found.operations[place] = operation
    return found
