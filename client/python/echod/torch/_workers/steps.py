"""A step of the plan on its way to being a batch, and what a feeder must offer."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, Protocol

import numpy as np

from ...batch import BadSample, Batch
from .plans import Planned
from .tasks import COLLATED, READ, UNKEPT, USED, Pull, Reply, Row

# The stage at which workers keep a read, for each of the five points.
FOR_DATA_SET = (READ, READ, USED, USED, COLLATED)
FOR_ITERABLE = (UNKEPT, UNKEPT, USED, USED, COLLATED)  # its feeder holds the reads
FOR_PER_READ = (UNKEPT, READ, USED, USED, COLLATED)
FOR_PER_USE = (UNKEPT, UNKEPT, UNKEPT, USED, COLLATED)  # the daemon holds them


@dataclasses.dataclass(eq=False)
class Step:
    planned: Planned
    ids: Sequence[Any]
    uses: Sequence[int]  # for each sample
    rows: list[Row] = dataclasses.field(default_factory=list)
    echoes: Sequence[int] = ()  # the reads of which this isn't the first use
    pull: Pull | None = None
    local: Callable[[], Any] | None = None  # makes the batch, where no worker is needed
    note: Any = None  # the feeder's

    reply: Reply | None = None
    batch: Future[Any] | Callable[[], Any] | None = None
    missed: set[int] = dataclasses.field(default_factory=set)

    def result(self) -> Any:
        if self.reply and self.reply.failure:
            raise self.reply.failure.exception()
        assert self.batch
        return self.batch.result() if isinstance(self.batch, Future) else self.batch()

    def describer(self, bad: Sequence[BadSample] = ()) -> Callable[[], Batch]:
        """Few loops ask for their rows, so they aren't made into arrays until then."""
        return functools.partial(_describe, self.planned.step, self.ids, self.uses, bad)


def _describe(step: int, ids: Sequence[Any], uses: Sequence[int], bad: Sequence[Any]) -> Batch:
    try:
        array = np.array([operator.index(each) for each in ids], np.int64)
    except TypeError:  # a sampler may give keys of any kind
        array = np.empty(len(ids), object)
        for row, each in enumerate(ids):
            array[row] = each
    return Batch({}, step, array, np.array(list(uses), np.int64), list(bad))


class Feeder(Protocol):
    """Says what each step's rows are made from. It runs ahead of the trainer, but its state only
    counts the steps that were handed out."""

    @property
    def drained(self) -> bool:
        """The epoch has no further step."""

    def next_step(self, needed: bool) -> Step | None:
        """None if it can't be told yet. `needed` says that the trainer waits for this one."""

    def hand(self, step: Step) -> None: ...


def plain_step(planned: Planned, keys: list[int], inputs: Any, ids: Sequence[Any]) -> Step:
    """For reads that are each used once, which takes no work by the row."""
    return Step(planned, ids, bytes(len(keys)), [Row(planned.first_read, keys, inputs)])


def _is_one_batch(planned: Planned) -> bool:
    first, use, count, point = planned.rows[0]
    return planned.rows == [(first + row, use, count, point) for row in range(len(planned.rows))]


def echo_step(
    planned: Planned,
    stages: Sequence[int],
    look_up: Callable[[int], tuple[list[int], list[Any], Sequence[Any]] | None],
) -> Step:
    """`look_up` gives a read's keys, inputs and ids, or None to leave its row out."""
    ids: list[Any] = []
    uses: list[int] = []
    rows: list[Row] = []
    echoes = []
    for read, use, count, point in planned.rows:
        found = look_up(read)
        if found is None:
            continue
        stage = min(stages[point], USED) if count > 1 else UNKEPT
        rows.append(
            Row(read, *found[:2], 0 if stage == USED else use, stage, None, use + 1 < count)
        )
        ids += found[2]
        uses += [use] * len(found[2])
        if use:
            echoes.append(read)
    if rows and rows[0].stage and stages[planned.rows[0][3]] == COLLATED and _is_one_batch(planned):
        name = -1 - rows[0].read  # apart from its first read's own value
        keys = [key for row in rows for key in row.keys]
        inputs = [each for row in rows for each in row.inputs]
        rows = [Row(name, keys, inputs, 0, COLLATED, None, rows[0].keep)]
        echoes = [name] * bool(echoes)
    return Step(planned, ids, uses, rows, echoes)
