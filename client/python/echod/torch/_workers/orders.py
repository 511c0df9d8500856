"""Draws a pass from a sampler, and notes what it takes to draw the same one again."""

from __future__ import annotations

import base64
import contextlib
import itertools
import json
import random
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from ...errors import Error
from .seeds import key_of, keys_of

# A sampler with no length may never end, so it is drawn this many batches at a time.
_BATCHES_AT_ONCE = 1024
_INNER_SAMPLERS = ("batch_sampler", "sampler", "_sampler", "base_sampler")
# Their samplers depend on nothing but what `Samplers.snapshot` notes.
_KNOWN_PACKAGES = {"torch", "accelerate", "lightning", "pytorch_lightning", "builtins", "numpy"}


def encode_state(state: torch.Tensor) -> str:
    return base64.b64encode(state.numpy().tobytes()).decode()


def decode_state(text: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(base64.b64decode(text)), dtype=torch.uint8)


def _global_states() -> dict[str, Any]:
    kind, words, *rest = np.random.get_state()
    return {
        "torch": encode_state(torch.get_rng_state()),
        "random": [*random.getstate()[1], random.getstate()[2]],
        "numpy": [kind, np.asarray(words).tolist(), *rest],
    }


def _set_global_states(states: dict[str, Any]) -> None:
    if "torch" in states:
        torch.set_rng_state(decode_state(states["torch"]))
    if "random" in states:
        random.setstate((3, tuple(states["random"][:-1]), states["random"][-1]))
    if "numpy" in states:
        np.random.set_state(tuple(states["numpy"]))


class Samplers:
    """A loader's sampler of batches, with the samplers that it wraps."""

    def __init__(self, outer: Any, generator: torch.Generator | None) -> None:
        self.outer, self.chain = outer, [outer]
        for sampler in self.chain:
            # Lightning's wrapper has the user's sampler inside a data set of its own.
            holders = (sampler, getattr(sampler, "__dict__", {}).get("dataset"))
            for holder, name in itertools.product(holders, _INNER_SAMPLERS):
                inner = getattr(holder, "__dict__", {}).get(name)
                if inner is not None and all(inner is not each for each in self.chain):
                    self.chain.append(inner)
        found = [generator, *(getattr(each, "generator", None) for each in self.chain)]
        self._generators = [each for each in found if isinstance(each, torch.Generator)]
        self._with_epoch = [each for each in self.chain if type(getattr(each, "epoch", 0.0)) is int]
        places = (getattr(each, name, None) for each in self.chain for name in _RANK_NAMES)
        self.rank: int | None = next((place for place in places if type(place) is int), None)
        packages = {type(each).__module__.partition(".")[0] for each in self.chain}
        self.known = packages <= _KNOWN_PACKAGES

    def snapshot(self) -> dict[str, Any]:
        return {
            "epochs": [each.epoch for each in self._with_epoch],
            "generators": [encode_state(each.get_state()) for each in self._generators],
        }

    def restore_generators(self, snapshot: dict[str, Any]) -> None:
        for generator, state in zip(self._generators, snapshot["generators"]):
            generator.set_state(decode_state(state))

    def is_past(self, snapshot: dict[str, Any]) -> bool:
        """Whether the script has gone on to a later epoch since."""
        return any(each.epoch > then for each, then in zip(self._with_epoch, snapshot["epochs"]))

    def shares_generators(self, snapshot: dict[str, Any]) -> bool:
        """Whether another rank's generators can stand for these."""
        theirs = (torch.Generator().set_state(decode_state(s)) for s in snapshot["generators"])
        seeds = zip(self._generators, theirs)
        return self.rank is not None or all(a.initial_seed() == b.initial_seed() for a, b in seeds)

    @contextlib.contextmanager
    def as_before(self, snapshot: dict[str, Any], states: dict[str, Any]) -> Iterator[None]:
        def put(snapshot: dict[str, Any], states: dict[str, Any]) -> None:
            self.restore_generators(snapshot)
            for sampler, epoch in zip(self._with_epoch, snapshot["epochs"]):
                sampler.epoch = epoch
            _set_global_states(states)

        present = self.snapshot(), _global_states()
        put(snapshot, states)
        try:
            yield
        finally:
            put(*present)


_RANK_NAMES = ("rank", "process_index")


def _whole_numbers(entries: list[Any]) -> npt.NDArray[Any] | None:
    try:
        numbers = np.array(entries)
    except (ValueError, TypeError, RuntimeError):
        return None
    return numbers if numbers.ndim == 1 and numbers.dtype.kind in "iu" else None


class Order:
    """One pass. An entry is what a read stands for: an index, or with `width` 1 whatever the
    sampler gives at once."""

    def __init__(self, samplers: Samplers, width: int, number: int, seed: int) -> None:
        self._samplers, self._width = samplers, width
        self.record: dict[str, Any] = {"pass": number, "seed": seed}
        self._key = key_of(seed, number, samplers.rank or 0)
        self.entries: list[Any] = []
        self.keys: npt.NDArray[np.uint64] = np.empty(0, np.uint64)
        self._more: Iterator[Any] | None = None
        self._check = 0

    @property
    def complete(self) -> bool:
        return self._more is None

    def _add(self, entries: list[Any]) -> None:
        """A key follows from the place too, so a sample that is drawn twice is augmented twice."""
        firsts = entries
        if self._width == 1:
            firsts = [each[0] if isinstance(each, list) and each else each for each in entries]
        numbers, start = _whole_numbers(firsts), len(self.entries)
        columns = [np.arange(start, start + len(entries))] + [numbers] * (numbers is not None)
        keys = keys_of(self._key, *columns)  # type: ignore[arg-type]
        self._check = self._check or zlib.crc32(keys.tobytes())
        self.keys = np.concatenate([self.keys, keys])
        self.entries += entries

    def _draw(self, most: int) -> None:
        assert self._more
        batches = list(itertools.islice(self._more, most))
        if len(batches) < most:
            self._more = None
        if self._width == 1:
            self._add(batches)
        elif any(len(batch) != self._width for batch in batches[:-1]):
            raise Error(f"the batch sampler gave a batch of another size than {self._width}")
        else:
            self._add(list(itertools.chain.from_iterable(batches)))

    def _draw_first(self) -> None:
        self._more = iter(self._samplers.outer)
        try:
            most = len(self._samplers.outer) + _BATCHES_AT_ONCE
        except (TypeError, NotImplementedError, OverflowError):
            most = _BATCHES_AT_ONCE
        # Endless samplers claim a vast length, or that of their data.
        self._draw(most if most < 2**31 else _BATCHES_AT_ONCE)

    def reach(self, count: int) -> None:
        while self._more and len(self.entries) < count:
            self._draw(max(_BATCHES_AT_ONCE, len(self.entries) // self._width // 8))

    def draw(self) -> None:
        before, snapshot = _global_states(), self._samplers.snapshot()
        self._draw_first()
        used = {name: state for name, state in before.items() if state != _global_states()[name]}
        self.record.update(samplers=snapshot, states=used, check=self._check)
        if self.complete and not self._samplers.known:
            with contextlib.suppress(TypeError):
                if json.loads(json.dumps(self.entries)) == self.entries:
                    self.record["entries"] = self.entries

    def draw_again(self, record: dict[str, Any], same_rank: bool) -> None:
        self.record = dict(record)
        if same_rank and "entries" in record:
            self._add(record["entries"])
            return
        snapshot, states = record["samplers"], record["states"]
        shared = self._samplers.shares_generators(snapshot)
        if not same_rank and not (shared and (not states or self._samplers.rank is not None)):
            warnings.warn(
                "this state is another rank's, whose order came from its own random numbers, so "
                "this rank goes on in a new order; to resume exactly, save a state on each rank",
                stacklevel=2,
            )
            self.draw()
            return
        with self._samplers.as_before(snapshot, states):
            self._draw_first()
        if same_rank and self._check != record["check"]:
            raise Error(
                "state: the sampler doesn't give the order that it gave when the state was saved; "
                "make it with the same arguments"
            )
        self.record.pop("entries", None)
        self.record["check"] = self._check
