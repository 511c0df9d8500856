"""Seeds the default generators of `random`, NumPy and torch before each call of users' code."""

from __future__ import annotations

import contextlib
import ctypes
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

_MASK = 2**64 - 1
_STRIDE, _USE_STRIDE = 0x9E3779B97F4A7C15, 0xD1B54A32D192ED03
_MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_COLLATE = 64  # no read has this many uses
_TWISTER_BYTES = 625 * 4  # its words, and its place among them
# Seeding `random` and NumPy takes several times as long as fetching a row of an array. Calls that
# are this quick, and have left a generator alone this often, are watched instead.
_QUICK_NS, _TRIAL_CALLS, _SLOW_TASKS = 200_000, 256, 3


def key_of(*parts: int) -> int:
    """One 64-bit key from several numbers. Saved states depend on it."""
    key = 0
    for part in parts:
        key = (key + (part + 1) * _STRIDE) & _MASK
        for shift, factor in _MIXERS:
            key = (key ^ key >> shift) * factor & _MASK
        key ^= key >> 31
    return key


def keys_of(key: int, *columns: npt.NDArray[Any]) -> npt.NDArray[np.uint64]:
    """A key for each row of the columns."""
    keys = np.full(len(columns[0]), key, np.uint64)
    for column in columns:
        keys += (column.astype(np.uint64) + np.uint64(1)) * np.uint64(_STRIDE)
        for shift, factor in _MIXERS:
            keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
        keys ^= keys >> np.uint64(31)
    return keys


def use_key(key: int, use: int) -> int:
    return (key + (use + 1) * _USE_STRIDE) & _MASK


def collate_key(key: int, use: int) -> int:
    return use_key(key, _COLLATE + use)


class _PythonGenerator:
    save: Callable[[], Any] = staticmethod(random.getstate)
    mark = save

    def seed(self, key: int) -> None:
        random.seed(key)

    def restore(self, state: Any) -> None:
        random.setstate(state)

    go_back = restore


class _NumpyGenerator:
    """A mark is the generator's memory, which takes a fiftieth of `get_state`'s time to copy."""

    save: Callable[[], Any] = staticmethod(np.random.get_state)

    def __init__(self) -> None:
        self._bits = np.random.mtrand._rand._bit_generator
        self.can_mark = type(self._bits) is np.random.MT19937

    def seed(self, key: int) -> None:
        np.random.seed(key >> 32)  # torch takes the low half, and would draw the same bits from it

    def restore(self, state: Any) -> None:
        np.random.set_state(state)

    def mark(self) -> bytes:
        bits = self._bits.ctypes.state_address
        return ctypes.string_at(bits, _TWISTER_BYTES if self.can_mark else 0)

    def go_back(self, mark: bytes) -> None:
        ctypes.memmove(self._bits.ctypes.state_address, mark, len(mark))


class Unseeded(Exception):
    """A call drew from a generator that was only watched. The task has to be run again."""


class Seeder:
    """Gives every call the random numbers that seeding all three generators would give it."""

    def __init__(self, borrows: bool) -> None:
        """With `borrows`, the generators are the trainer's, and are put back after each task."""
        self._borrows = borrows
        numpy = _NumpyGenerator()
        self._all: list[Any] = [_PythonGenerator(), numpy]
        self._used: list[Any] = [] if numpy.can_mark else [numpy]
        self._marks: list[tuple[Any, Any]] = []
        self._trials, self._slow_tasks = 0, _SLOW_TASKS
        self.seed: Callable[[int], object] = self._seed_all

    def _drawn_from(self) -> list[Any]:
        drawn = [each for each, mark in self._marks if each.mark() != mark]
        self._used += [each for each in drawn if each not in self._used]
        return drawn

    def _seed_all(self, key: int) -> None:
        self._drawn_from()
        torch.default_generator.manual_seed(key)
        for each in self._all:
            each.seed(key)
        self._trials += 1
        self._marks = [(each, each.mark()) for each in self._all if each not in self._used]

    def _seed_used(self, key: int) -> None:
        torch.default_generator.manual_seed(key)
        for each in self._used:
            each.seed(key)

    def note_pace(self, ns: int, calls: int) -> None:
        """A task or two may be slow by chance, which changes nothing."""
        self._slow_tasks = 0 if ns < calls * _QUICK_NS else self._slow_tasks + 1

    def draws(self, key: int, call: Callable[[], Any]) -> tuple[Any, bool]:
        """Returns the call's result, and whether it took any random number."""
        self.seed(key)
        marks, state = [each.mark() for each in self._all], torch.get_rng_state()
        result = call()
        same = marks == [each.mark() for each in self._all] and state.equal(torch.get_rng_state())
        return result, not same

    @contextlib.contextmanager
    def task(self, repeatable: bool) -> Iterator[None]:
        """The context for calls of `seed`. Only a repeatable task may end in Unseeded."""
        watches = repeatable and self._slow_tasks < _SLOW_TASKS and self._trials >= _TRIAL_CALLS
        seeded = list(self._used if watches else self._all)
        watched = [(each, each.mark()) for each in self._all if each not in seeded]
        saved = [(each, each.save()) for each in seeded if self._borrows]
        torch_state = torch.get_rng_state() if self._borrows else None
        self._marks = watched
        self.seed = self._seed_all
        if watches:
            self.seed = self._seed_used if seeded else torch.default_generator.manual_seed
        try:
            yield
        finally:
            drawn = self._drawn_from()
            for each, state in saved:
                each.restore(state)
            if torch_state is not None:
                torch.set_rng_state(torch_state)
            if watches and drawn:
                for each, mark in watched:
                    each.go_back(mark)
                raise Unseeded
