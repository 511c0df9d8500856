"""Lets `augment=` of an echod.torch.Loader be a torchvision transform."""

from __future__ import annotations

from typing import Any

import torch

from ...errors import Error
from .translate import Translation, class_name, level_table, translate


def _normalization(translation: Translation) -> dict[str, Any] | None:
    """The loader's arguments that do the rest of the transform, if there are any such."""
    if not translation.rest:
        return {}
    if not translation.rest_is_pointwise:
        return None
    last = [step for step in translation.rest if class_name(step) == "Normalize"][-1:]
    mean, std = (last[0].mean, last[0].std) if last else (0, 1)
    table, levels = level_table(translation.rest), torch.arange(256, device="cpu")
    if table.dtype == torch.uint8:
        return {"dtype": torch.uint8}
    shift, scale = (torch.as_tensor(each).reshape(-1, 1).cpu() for each in (mean, std))
    if table.dtype != torch.float32 or not torch.allclose(table, (levels / 255 - shift) / scale):
        return None
    return {"mean": mean, "std": std} if last else {}


def needs_workers(settings: dict[str, Any]) -> bool:
    if settings.get("per_read") is not None or settings.get("per_use") is not None:
        return True
    augment = settings.get("augment")
    return callable(augment) and _normalization(translate(augment)) is None


def translate_whole(settings: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Changes `settings`, and returns `dtype`, `mean` and `std` in place of those in `own`."""
    for name in ("per_read", "per_use"):
        if settings.pop(name, None) is not None:
            raise Error(f"{name}: a subclass of echod.torch.Loader can't take it")
    if not callable(settings.get("augment")):
        return own
    translation = translate(settings["augment"])
    found = _normalization(translation) or {}
    if found and (own["mean"] is not None or own["std"] is not None):
        raise Error("mean and std: the transform in augment has its own; leave out one of the two")
    settings["augment"] = list(translation.operations.values())
    settings.pop("num_workers", None)  # nothing is left for them
    return {**own, **found}


def translate_leading(settings: dict[str, Any]) -> Translation | None:
    """Changes `settings`. The rest of the result is for workers to do."""
    if not callable(settings.get("augment")):
        return None
    translation = translate(settings["augment"]).with_fixed_size()
    settings["augment"] = list(translation.operations.values())
    return translation
