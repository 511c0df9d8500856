"""What Accelerate does for a DataLoader that it has prepared, done for a loader."""

from __future__ import annotations

import contextlib
import functools
import json
import sys
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from .. import loader
from ..batch import Batch
from ..errors import Error
from . import _callers


def calling_accelerator() -> Any:
    return _callers.find("Accelerator", "accelerate")


def processes() -> int:
    """Of this program's Accelerator, or 1 if it has made none. Never imports Accelerate."""
    module = sys.modules.get("accelerate.state")
    return int(module.AcceleratorState._shared_state.get("num_processes", 1)) if module else 1


def check(accelerator: Any, has_own_rank: bool) -> None:
    """Refuses the set-ups in which a process's index isn't its place in the data."""
    if accelerator.split_batches and accelerator.num_processes > 1:
        raise Error(
            "split_batches: an echod loader's batch_size is for each rank, so turn split_batches "
            "off and divide batch_size by the number of processes"
        )
    mesh = accelerator._prepare_device_mesh()
    shared = [name for name in (mesh and mesh.mesh_dim_names) or () if name in ("tp", "cp")]
    if not has_own_rank and any(mesh[name].size() > 1 for name in shared):
        raise Error(
            "with tensor or context parallelism several processes need the same batches, so pass "
            "the loader its data-parallel rank, world_size and replica"
        )


class _Loop:
    """A loop over a loader, as Accelerate's GradientState sees one."""

    remainder = 0  # no row is padding

    def __init__(self, prepared: Prepared) -> None:
        self.prepared = prepared

    @property
    def end_of_dataloader(self) -> bool:
        given = self.prepared.loader()
        return bool(given and given._epoch_steps and given.step % given._epoch_steps == 0)


class _Gatherer:
    """Accelerate gathers tensors of one size, but an evaluation's ranks may have unequal rows."""

    def __init__(self, accelerator: Any) -> None:
        self._accelerator = accelerator
        self._gather: Callable[[Any], Any] = accelerator.gather
        self._gather_for_metrics: Callable[..., Any] = accelerator.gather_for_metrics
        self._utils = sys.modules["accelerate.utils"]

    @classmethod
    def install(cls, accelerator: Any) -> None:
        if "gather" not in vars(accelerator):
            gatherer = cls(accelerator)
            accelerator.gather = gatherer.gather
            accelerator.gather_for_metrics = gatherer.gather_for_metrics

    def _evaluation(self) -> Prepared | None:
        loop = self._accelerator.gradient_state.active_dataloader
        return (
            loop.prepared if isinstance(loop, _Loop) and loop.prepared.rows() is not None else None
        )

    def _gather_rows(self, rows: torch.Tensor) -> Any:
        if not rows.ndim:
            return self._gather(rows)
        counts = self._gather(torch.tensor([len(rows)], device=rows.device)).tolist()
        padding = rows.new_zeros((max(counts) - len(rows), *rows.shape[1:]))
        parts = self._gather(torch.cat([rows, padding])).tensor_split(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts)])

    def gather(self, tensor: Any) -> Any:
        if not self._evaluation():
            return self._gather(tensor)
        return self._utils.recursively_apply(self._gather_rows, tensor, error_on_other_type=True)

    def gather_for_metrics(self, input_data: Any, use_gather_object: bool = False) -> Any:
        """Gives rows in the source's order, as it does with a DataLoader."""
        prepared = self._evaluation()
        batch = prepared.rows() if prepared else None
        if prepared is None or batch is None:
            return self._gather_for_metrics(input_data, use_gather_object)
        if prepared.is_in_trainer and getattr(input_data, "ndim", 0) == 1:
            # Trainer repeats a batch's mean loss as often as a full batch has rows.
            rows = len(batch.ids)
            input_data = input_data if len(input_data) == rows else input_data[:1].repeat(rows)
        gathered = self._gather_for_metrics(input_data, use_gather_object)
        order = self._gather_rows(
            torch.tensor(batch.ids, device=self._accelerator.device)
        ).argsort()

        def in_order(rows: torch.Tensor) -> torch.Tensor:
            return rows[order.to(rows.device)] if rows.shape[:1] == order.shape else rows

        is_objects = type(gathered) is list and (
            use_gather_object or not all(map(_has_only_tensors, gathered))
        )
        if is_objects:
            return (
                [gathered[i] for i in order.tolist()] if len(gathered) == len(order) else gathered
            )
        return self._utils.recursively_apply(in_order, gathered)


def _has_only_tensors(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return all(map(_has_only_tensors, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor)


def _state_path(folder: str, number: int) -> Path:
    return Path(folder, f"echod_state_{number}.json")


class Prepared:
    """A loader under one Accelerator."""

    def __init__(self, accelerator: Any, given: loader.Loader) -> None:
        self.accelerator, self.loader = accelerator, weakref.ref(given)
        self.is_in_trainer = False
        if given._evaluation:
            _Gatherer.install(accelerator)
            return
        number = vars(accelerator).setdefault("_echod_loaders", 0)
        accelerator._echod_loaders += 1
        accelerator.register_save_state_pre_hook(functools.partial(self._save, number))
        accelerator.register_load_state_pre_hook(functools.partial(self._load, number))

    def rows(self) -> Batch | None:
        """An evaluation's latest batch."""
        given: Any = self.loader()
        return given.latest if given and given._evaluation else None

    def _save(self, number: int, models: object, weights: object, folder: str) -> None:
        given, accelerator = self.loader(), self.accelerator
        on_each_node = accelerator.project_configuration.save_on_each_node
        saves = accelerator.is_local_main_process if on_each_node else accelerator.is_main_process
        if given and not given._closed and saves:
            _state_path(folder, number).write_text(json.dumps(given.state_dict()))

    def _load(self, number: int, models: object, folder: str) -> None:
        given, path = self.loader(), _state_path(folder, number)
        if given and not given._closed and path.exists():
            given.load_state_dict(json.loads(path.read_text()))

    @contextlib.contextmanager
    def looping(self) -> Iterator[None]:
        """Lets `accumulate` and `gather_for_metrics` see the loop, and its last batch."""
        state, loop = self.accelerator.gradient_state, _Loop(self)
        state._add_dataloader(loop)
        try:
            yield
        finally:
            state._remove_dataloader(loop)
