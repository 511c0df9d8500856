"""Carries out tasks: in a worker, or with `num_workers=0` in the trainer."""

from __future__ import annotations

import itertools
import pickle
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterDataPipe, graph_settings

from ...errors import Error
from . import values
from .collate import collate
from .failures import Failure
from .memory import BatchWriter, Files, Place, TooLarge, ValueWriter, lay_out
from .seeds import Seeder, Unseeded, collate_key, key_of, keys_of, use_key
from .stages import stages_of
from .tasks import COLLATED, READ, UNKEPT, USED, Code, Pull, Reply, Row, Task


def item_keys(key: int, chunk: int, count: int) -> list[int]:
    keys: list[int] = keys_of(key_of(key, chunk), np.arange(count)).tolist()
    return keys


def name_sample(task: Task, key: int) -> str:
    for row in task.rows:
        if key in row.keys and row.inputs:
            given = row.inputs[row.keys.index(key)]
            if not isinstance(given, Place):
                return f"sample {getattr(given, 'id', given)!r:.200}"
    return "a sample"


def _too_large(what: str, size: int, budget: int) -> Error:
    return Error(
        f"{what} takes {size / 2**20:,.1f} MiB, and the daemon has {budget / 2**20:,.1f} MiB in "
        "all; raise its --memory, or make it smaller"
    )


def _forget_loaded_state(dataset: Any) -> None:
    """Hugging Face's iterables would begin every later pass at the state that was once loaded."""
    for each in (dataset, *getattr(dataset, "__dict__", {}).values()):
        if "_starting_state_dict" in getattr(each, "__dict__", ()):
            each._starting_state_dict = None


class Runner:
    """`progress[0]` always has the key of the sample in hand, which names it if the worker dies."""

    def __init__(self, code: Code, files: Files, worker: int | None, progress: Any = None) -> None:
        self._code, self._files, self._worker = code, files, worker
        self._progress = [0] if progress is None else progress
        self._stages = stages_of(code)
        self._seeder = Seeder(borrows=worker is None)
        self._groups = self._stages.read_many is not None
        self._iterator: Iterator[Any] = iter(())
        self._next_chunk: tuple[int, int] | None = None

    def run(self, task: Task) -> Reply:
        started = perf_counter_ns()
        self._task = task
        if task.parcel:
            inputs = self._files.load(task.parcel, lend=False)
            task.rows = [row._replace(inputs=each) for row, each in zip(task.rows, inputs)]
        reply = self._reply = Reply()
        self._doing = "echod"
        try:
            # What comes in a parcel, or from a stream, may have been changed by the first try.
            with self._seeder.task(task.pull is None and self._stages.repeatable):
                self._carry_out(task)
        except Unseeded:
            return self.run(task)
        except Exception as error:
            key = self._progress[0]
            where = f"in {self._doing}" + (f" for {name_sample(task, key)}" if key else "")
            reply.failure = Failure(error, where, self._worker)
        self._progress[0] = 0
        spent = perf_counter_ns() - started
        reply.other_ns = spent - reply.read_ns - reply.use_ns
        self._seeder.note_pace(spent, sum(len(row.keys) for row in task.rows))
        return reply

    def _carry_out(self, task: Task) -> None:
        self._writer = task.keeps and ValueWriter(self._files, task.keeps, task.room)
        self._output = task.output and BatchWriter(self._files, task.output, task.budget)
        try:
            if task.pull:
                self._run_pull(task.pull)
            else:
                self._run_rows(task.rows)
        except TooLarge as size:
            raise _too_large("a batch", size.args[0], task.budget) from None

    def _each(self, function: Callable[[Any], Any], keys: Any, seeds: Any, given: Any) -> list[Any]:
        progress, seed, made = self._progress, self._seeder.seed, []
        for progress[0], number, one in zip(keys, seeds, given):
            seed(number)
            made.append(function(one))
        return made

    def _read(self, row: Row) -> Any:
        started, stages = perf_counter_ns(), self._stages
        self._doing = stages.read_name
        if row.inputs and isinstance(row.inputs[0], Place):
            return [self._load(place) for place in row.inputs]
        if stages.read_many:
            self._progress[0] = row.keys[0] if len(row.keys) == 1 else 0
            self._doing = f"__getitems__({row.inputs!r:.2000})"
            self._seeder.seed(row.keys[0] if row.keys else 0)
            samples = stages.read_many(row.inputs)
        else:
            samples = self._each(stages.read, row.keys, row.keys, row.inputs)
        self._reply.reads += len(row.keys)
        self._reply.read_ns += perf_counter_ns() - started
        return samples

    def _read_together(self, rows: list[Row]) -> dict[int, Any]:
        """One call of `__getitems__` for rows that may later be made again, each by itself. That is
        the same only for as long as the data set takes no random numbers."""
        read_many, started = self._stages.read_many, perf_counter_ns()
        indices = [row.inputs[0] for row in rows]
        assert read_many
        self._doing = f"__getitems__({indices!r:.2000})"
        samples, drew = self._seeder.draws(rows[0].keys[0], lambda: read_many(indices))
        if drew:
            self._groups = False
            return {}
        self._reply.reads += len(rows)
        self._reply.read_ns += perf_counter_ns() - started
        return {row.read: [one] for row, one in zip(rows, self._as_list(samples, len(rows)))}

    def _as_list(self, samples: Any, count: int) -> list[Any]:
        if isinstance(samples, (list, tuple)) and len(samples) == count:
            return list(samples)
        raise Error(
            f"__getitems__ gave a {type(samples).__name__} that isn't a list of {count} samples, "
            'so they can be neither echoed nor given to per_use one by one; use echo={"at": '
            '"after_batch"} and no per_use'
        )

    def _use(self, row: Row, samples: Any) -> Any:
        if not self._stages.use:
            return samples
        started = perf_counter_ns()
        self._doing = self._stages.use_name
        seeds = [use_key(key, row.use) for key in row.keys]
        samples = self._each(self._stages.use, row.keys, seeds, self._as_list(samples, len(seeds)))
        self._reply.uses += len(seeds)
        self._reply.use_ns += perf_counter_ns() - started
        return samples

    def _collate(self, first: Row, samples: Any, in_place: bool) -> Any:
        self._doing, self._progress[0] = "collate_fn", 0
        self._seeder.seed(collate_key(first.keys[0] if first.keys else 0, first.use))
        allocate = self._output.allocate if self._output and in_place else None
        return collate(self._code.collate, samples if self._code.batched else samples[0], allocate)

    def _dump(self, value: object, what: str) -> values.Buffers:
        try:
            return values.dump(value)
        except Exception as cause:
            raise Error(
                f"{what} doesn't pickle, so it can't be kept or passed between processes: {cause}"
            ) from cause

    def _load(self, place: Place) -> Any:
        # The trainer's own batch may be made of these very arrays, and outlive them.
        return self._files.load(place, lend=self._worker is not None)

    def _keep(self, value: Any, wanted: bool) -> Callable[[], Any]:
        """Returns what makes copies of the value. Every use gets one, so that a value's bytes and
        strides are the same whether it was kept or had to be made again."""
        parts = self._dump(value, f"the result of {self._doing}")
        size = lay_out(parts)[1]
        if size > self._task.budget:
            raise _too_large(f"the result of {self._doing}", size, self._task.budget)
        place = self._writer.write(parts) if wanted and self._writer else None
        if wanted:
            self._reply.kept.append(place)
            self._reply.kept_bytes += size
        if place:
            return lambda: self._load(place)
        copies = [bytes(part) for part in parts]
        return lambda: values.load([bytearray(part) for part in copies])

    def _make(self, row: Row, samples: Any) -> Any:
        value = self._read(row) if samples is None else samples
        if row.stage >= USED:
            value = self._use(row, value)
        return self._collate(row, value, in_place=False) if row.stage == COLLATED else value

    def _run_rows(self, rows: list[Row]) -> None:
        unmade = {row.read: row for row in rows if not row.place and len(row.keys) == 1}
        together = self._groups and len(unmade) > 1
        read = self._read_together(list(unmade.values())) if together else {}
        copiers: dict[int, Callable[[], Any]] = {}
        results = []
        for row in rows:
            if row.place:
                value = self._load(row.place)
            elif row.stage == UNKEPT:
                value = self._make(row, read.pop(row.read, None))
            else:
                if row.read not in copiers:
                    made = self._make(row, read.pop(row.read, None))
                    copiers[row.read] = self._keep(made, row.keep)
                if not self._task.collates:
                    continue
                value = copiers[row.read]()
            results.append(self._use(row, value) if row.stage <= READ else value)
        if not self._task.collates:
            return
        self._reply.samples = sum(len(row.keys) for row in rows)
        if rows[0].stage == COLLATED:
            self._deliver(results[0])
        elif len(rows) == 1:
            self._deliver(self._collate(rows[0], results[0], in_place=True))
        else:
            lists = (self._as_list(each, len(row.keys)) for row, each in zip(rows, results))
            samples = list(itertools.chain.from_iterable(lists))
            self._deliver(self._collate(rows[0], samples, in_place=True))

    def _deliver(self, batch: Any) -> None:
        output = self._output
        self._reply.batch = output.write(self._dump(batch, "the batch")) if output else batch

    def _start_iterating(self, pull: Pull) -> None:
        """Goes to the chunk, from the data set's own state where there is one."""
        first = pull.chunk % pull.stride
        if pull.start:
            first = pull.start[0]
            self._code.dataset.load_state_dict(pickle.loads(pull.start[1]))
        if isinstance(self._code.dataset, IterDataPipe):
            shared = torch.Generator().manual_seed(pull.key)
            graph_settings.apply_random_seed(self._code.dataset, shared)
        self._seeder.seed(key_of(pull.key, first, 0))
        self._iterator = iter(self._code.dataset)
        for chunk in range(first, pull.chunk, pull.stride):
            self._seeder.seed(key_of(pull.key, chunk))
            for _ in itertools.islice(self._iterator, pull.size):
                pass

    def _run_pull(self, pull: Pull) -> None:
        reply, dataset = self._reply, self._code.dataset
        self._doing = f"the data set's iterator, in its batch {pull.chunk // pull.stride}"
        expected, self._next_chunk = self._next_chunk, (pull.key, pull.chunk + pull.stride)
        if expected != (pull.key, pull.chunk):
            self._iterator = iter(())
            self._start_iterating(pull)
        started = perf_counter_ns()
        self._seeder.seed(key_of(pull.key, pull.chunk))
        items = list(itertools.islice(self._iterator, pull.size))
        reply.reads, reply.read_ns = len(items), perf_counter_ns() - started
        if pull.start:
            _forget_loaded_state(dataset)
        reply.ended = len(items) < pull.size
        if reply.ended:
            self._iterator = iter(())  # some start over if they are asked again
        elif hasattr(dataset, "state_dict") and hasattr(dataset, "load_state_dict"):
            reply.state = pickle.dumps(dataset.state_dict())
        if not self._task.collates:
            for item in items:
                self._keep(item, True)
            if None in reply.kept:
                raise _too_large("a batch of the data set", reply.kept_bytes, self._task.budget)
        elif items and not (reply.ended and pull.drop_short):
            row = Row(0, item_keys(pull.key, pull.chunk, len(items)), None)
            reply.samples = len(items)
            self._deliver(self._collate(row, self._use(row, items), in_place=True))
