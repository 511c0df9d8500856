"""Feeds an ImageFolder that the daemon reads, decodes and augments, in the sampler's order."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import importlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ... import _native
from ...batch import Lease, Unpacker
from .failures import Failure
from .indexed import IndexedFeeder
from .orders import Order
from .plans import USE, Planned, Plans
from .seeds import Seeder, use_key
from .stages import innermost, known_class
from .steps import FOR_PER_USE, Step, echo_step, plain_step
from .tasks import Code, Delivered, Reply
from .translate import Translation, apply, level_table, translate

FIELD = "image"
_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp")
_NOT_RANDOM = {"resize", "center_crop", "pad"}
# The daemon plans 4 steps ahead, and reads 2 steps or 128 samples beyond those.
_STEPS_LISTED, _LEAST_LISTED = 8, 256


@dataclasses.dataclass
class Folder:
    """What the daemon can do for a data set. Equal ones can share a stream."""

    translation: Translation = dataclasses.field(compare=False)
    operations: list[dict[str, Any]]
    samples: list[tuple[str, Any]]
    whole: bool  # no step is left for Python

    @property
    def is_random(self) -> bool:
        return any(each["op"] not in _NOT_RANDOM for each in self.operations)

    def settings(self) -> dict[str, Any]:
        paths = [os.path.abspath(path) for path, _ in self.samples]
        return {"source": paths, "fields": {FIELD: {"as": "image"}}, "augment": self.operations}


def _why_not(folder: Any) -> str:
    vision = importlib.import_module("torchvision")
    loaders = (vision.datasets.folder.default_loader, vision.datasets.folder.pil_loader)
    if folder.loader not in loaders or vision.get_image_backend() != "PIL":
        return "the data set has a loader of its own"
    names = (os.fspath(path) for path, _ in folder.samples)
    odd = next((name for name in names if not name.lower().endswith(_EXTENSIONS)), None)
    return f"the daemon doesn't decode files such as {odd}" if odd else ""


def examine(code: Code, width: int) -> tuple[Folder | None, str]:
    """Also returns why the daemon does no more. That is empty if this is no ImageFolder."""
    folder, _ = innermost(code.dataset)
    if known_class(folder) != ("torchvision", "DatasetFolder"):
        return None, ""
    if width == 1:
        return None, "the daemon needs batches of one size, with two samples or more"
    if reason := _why_not(folder):
        return None, reason
    translation = translate(folder.transform)
    whole = (
        translation.rest_is_pointwise
        and code.collate is torch.utils.data.default_collate
        and not (code.per_use or code.worker_init or folder.target_transform)
        and all(type(target) is int for _, target in folder.samples)
    )
    if not whole:
        translation = translation.with_fixed_size()
        if not translation.operations:
            return None, translation.reason
    operations = list(translation.operations.values())
    return Folder(translation, operations, list(folder.samples), whole), translation.reason


class FolderFeeder(IndexedFeeder):
    def __init__(self, plans: Plans, width: int, dataset: Any, folder: Folder) -> None:
        super().__init__(plans, width, True)
        self._dataset, self._locate = innermost(dataset)
        self._unpacker = Unpacker([FIELD.encode()])
        self._list_id = self._listed_until = 0
        self._seeder = Seeder(borrows=True)
        self.adopt(folder)
        plans.before_asking, plans.unpack = self._list_ahead, self._unpack

    def adopt(self, folder: Folder) -> None:
        self._folder = folder
        self._table = level_table(folder.translation.rest) if folder.whole else None

    def begin(self, order: Order) -> None:
        if not self.finished or self._steps is None:
            self._plans.seek(self._plans.step)
        super().begin(order)
        self._listed_until = self._next_read

    def _list_ahead(self) -> None:
        trainer = self._plans.attachment._open
        if self._list_id != _native.list_id(trainer()):
            self._list_id, self._listed_until = _native.list_id(trainer()), self.oldest_read
        first = self._listed_until
        count = self._made_read + _STEPS_LISTED * self._width + _LEAST_LISTED - first
        if count <= 0:
            return
        keys, indices = self.entries(first, count)
        for read in range(first + len(keys), first + count):
            key, index, _ = self.entry(read)
            keys.append(key)
            indices.append(index)
        reads = np.empty((count, 2), np.uint64)
        reads[:, 0] = np.array(keys, np.uint64)
        reads[:, 1] = [self._place_of(index) or 0 for index in indices]
        left = 2**43 if self._steps is None else self._steps - self._handed
        listing = (first, self.oldest_read, self._plans.step + left, reads.ctypes.data, count)
        _native.list_reads(trainer(), _native.ReadList(*listing))
        self._listed_until = first + count

    def _place_of(self, index: Any) -> int | None:
        """None where the data set would raise, which it does when the sample's turn comes."""
        try:
            return range(len(self._folder.samples))[self._locate(index)]
        except (IndexError, TypeError, ValueError):
            return None

    def _unpack(self, lease: Lease, copy: bool) -> tuple[list[int], Any]:
        if not self._folder.whole:
            batch = self._unpacker.unpack(lease, copy)
            return batch.ids.tolist(), batch[FIELD]
        info = _native.BatchInfo.from_address(_native.batch_info(lease.handle))
        return list((ctypes.c_int64 * info.rows).from_address(info.ids)), lease

    def _in_python(self, index: Any, key: int) -> Any:
        """For a file that the daemon can't decode. Pillow may, or says what is wrong with it."""
        translation = self._folder.translation
        steps = [translation.steps[place] for place in translation.operations]
        with self._seeder.task(False):
            self._seeder.seed(key)
            image = self._dataset.loader(self._dataset.samples[self._locate(index)][0])
            return np.array(apply(steps, image))

    def _convert(self, lease: Lease, rows: list[Any], labels: list[int]) -> list[torch.Tensor]:
        """A row is a place in the daemon's batch, or an image."""
        table, field = self._table, _native.field(lease.handle, FIELD.encode())
        assert table is not None
        count, height, width, channels = field[0].shape[:4]
        images = torch.empty((count, channels, height, width), dtype=table.dtype, device="cpu")
        table_at, size = table.data_ptr(), table.element_size()
        _native.check(_native.look_up(field, table_at, size, images.data_ptr()))

        def image(row: Any) -> torch.Tensor:
            if isinstance(row, int):
                return images[row]
            return table[torch.arange(3)[:, None, None], torch.tensor(row).permute(2, 0, 1).long()]

        if len(rows) != count or any(type(row) is not int for row in rows):
            images = torch.stack([image(row) for row in rows])
        return [images, torch.tensor(labels, device="cpu")]

    def _step_for(self, planned: Planned) -> Step:
        step = super()._step_for(planned)
        delivered, images = planned.taken
        # Rows that only fill up were left out. Those that remain are in the plan's order.
        wanted, at = iter(zip(step.ids, step.uses)), 0
        rows: list[Any] = []
        for read, key, _, use, count, _, dropped in USE.iter_unpack(planned.raw):
            at += not dropped
            if count == 1 and len(step.ids) < self._width and self.entry(read)[2]:
                continue
            index, _ = next(wanted)
            if not dropped and delivered[at - 1] == self._place_of(index):
                rows.append(at - 1)
                continue
            try:
                rows.append(self._in_python(index, use_key(key, use)))
            except Exception as error:
                step.reply = Reply(failure=Failure(error, f"for sample {index!r}", None))
                step.batch = lambda: None
                return step
        if self._folder.whole:
            labels = [self._dataset.samples[self._locate(index)][1] for index in step.ids]
            step.rows, step.local = [], functools.partial(self._convert, images, rows, labels)
            step.echoes = ()
            return step
        inputs = [
            Delivered(index, images[row] if isinstance(row, int) else row)
            for index, row in zip(step.ids, rows)
        ]
        if planned.plain:
            return plain_step(planned, step.rows[0].keys, inputs, step.ids)
        given = iter(inputs)
        once = {read for read, _, count, _ in planned.rows if count == 1}

        def look_up(read: int) -> tuple[list[int], list[Any], Sequence[Any]] | None:
            key, index, fills_up = self.entry(read)
            return None if fills_up and read in once else ([key], [next(given)], [index])

        return echo_step(planned, FOR_PER_USE, look_up)
