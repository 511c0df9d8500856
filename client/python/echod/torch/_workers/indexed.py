"""Feeds a map-style data set. The plan's reads take the sampler's indices one after the other."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any, NamedTuple

from .orders import Order, Samplers
from .plans import Planned, Plans
from .seeds import key_of, use_key
from .steps import FOR_DATA_SET, Step, echo_step, plain_step

_SAMPLE_KEYS = 128  # past those of a read's uses and batches


class _Span(NamedTuple):
    """From this read on, reads are the pass's entries. Past its end they start over, which only
    fills up an epoch's last step."""

    first: int
    order: Order


class Mark(NamedTuple):
    """Where the trainer is."""

    step: int
    handed: int
    next_read: int
    oldest_read: int
    owed_uses: int
    epoch_steps: int | None
    spans: list[_Span]


class IndexedFeeder:
    def __init__(self, plans: Plans, width: int, batched: bool) -> None:
        """A step has `width` reads. With a width of 1, a `batched` read is a list of indices."""
        self._plans, self._width, self._batched = plans, width, batched
        self._spans: list[_Span] = []
        self._firsts: list[int] = []
        self._steps: int | None = 0  # in this epoch; None until the sampler has ended
        self._handed = self._made = 0
        self._next_read = self._made_read = 0
        self._owed: dict[int, None] = {}  # reads with uses to come, oldest first
        # From a state: the oldest owed read, the first that came after it, and the uses owed.
        self._debt = [0, 0, 0]
        self._owed_uses = 0

    @property
    def drained(self) -> bool:
        return self._is_end(self._made, self._made_read)

    @property
    def finished(self) -> bool:
        return self._is_end(self._handed, self._next_read)

    def _is_end(self, steps: int, read: int) -> bool:
        if self._steps is not None:
            return steps >= self._steps
        first, order = self._spans[-1]
        order.reach(read - first + 1)
        return read - first >= len(order.entries)

    @property
    def oldest_read(self) -> int:
        return self._debt[0] if self._debt[2] else next(iter(self._owed), self._next_read)

    def begin(self, order: Order) -> None:
        """A pass that echoing has left unfinished goes on, unless its epoch was given up."""
        goes_on = self.finished
        spans = [span for span in self._spans if span.first < self._next_read]
        first = self._next_read
        if goes_on and spans and spans[-1].order.complete:
            first = max(first, spans[-1].first + len(spans[-1].order.entries))
        spans.append(_Span(first, order))
        while len(spans) > 1 and spans[1].first <= self.oldest_read:
            del spans[0]
        self._spans, self._firsts = spans, [span.first for span in spans]
        self._steps = -(-len(order.entries) // self._width) if order.complete else None
        self._handed = self._made = 0
        self._made_read = self._next_read

    def entry(self, read: int) -> tuple[int, Any, bool]:
        """Its key, what it stands for, and whether it only fills up."""
        first, order = self._spans[bisect.bisect_right(self._firsts, read) - 1]
        place = read - first
        if place >= len(order.entries):
            order.reach(place + 1)
        if place < len(order.entries):
            return int(order.keys[place]), order.entries[place], False
        within = place % len(order.entries)
        return key_of(int(order.keys[within]), place), order.entries[within], True

    def entries(self, first: int, count: int) -> tuple[list[int], list[Any]]:
        """The keys and entries of reads in a row, without those that only fill up."""
        number = bisect.bisect_right(self._firsts, first)
        start, order = self._spans[number - 1]
        here = min(count, self._firsts[number] - first) if number < len(self._firsts) else count
        order.reach(first - start + here)
        part = slice(first - start, first - start + here)
        keys, entries = order.keys[part].tolist(), order.entries[part]
        if here < count:
            more = self.entries(first + here, count - here)
            return keys + more[0], entries + more[1]
        return keys, entries

    def _samples_of(self, key: int, entry: Any) -> tuple[list[int], list[Any], Sequence[Any]]:
        if self._width > 1 or not self._batched:
            return [key], [entry], [entry]
        indices = list(entry)
        return [use_key(key, _SAMPLE_KEYS * (n + 1)) for n in range(len(indices))], indices, indices

    def _step_for(self, planned: Planned) -> Step:
        if planned.plain:
            keys, entries = self.entries(planned.first_read, self._width)
            if self._width == 1:
                return plain_step(planned, *self._samples_of(keys[0], entries[0]))
            return plain_step(planned, keys, entries, entries)
        once = {read for read, _, count, _ in planned.rows if count == 1}

        def look_up(read: int) -> tuple[list[int], list[Any], Sequence[Any]] | None:
            key, entry, fills_up = self.entry(read)
            return None if fills_up and read in once else self._samples_of(key, entry)

        return echo_step(planned, FOR_DATA_SET, look_up)

    def next_step(self, needed: bool) -> Step | None:
        planned = None if self.drained else self._plans.take(needed)
        if planned is None:
            return None
        self._made += 1
        self._made_read += planned.fresh
        return self._step_for(planned)

    def hand(self, step: Step) -> None:
        planned = step.planned
        self._handed += 1
        self._next_read += planned.fresh
        for read, use, count, _ in () if planned.plain else planned.rows:
            self._owed_uses += -1 if use else count - 1
            if read < self._debt[1]:
                self._debt[2] -= 1
            elif use + 1 == count:
                self._owed.pop(read, None)
            elif not use:
                self._owed[read] = None

    def mark(self) -> Mark:
        reads = self._next_read, self.oldest_read, self._owed_uses
        return Mark(self._plans.step, self._handed, *reads, self._steps, self._spans)

    def state(self, mark: Mark | None) -> dict[str, Any]:
        """It has places in the passes and no indices, so that it serves every rank."""
        state = (mark or self.mark())._asdict()
        del state["step"]
        state["passes"] = [{"first_read": at, **order.record} for at, order in state.pop("spans")]
        return state

    def load(self, state: dict[str, Any], samplers: Samplers, same_rank: bool) -> None:
        for record in state["passes"]:
            order = Order(samplers, self._width, record["pass"], record["seed"])
            order.draw_again({k: v for k, v in record.items() if k != "first_read"}, same_rank)
            self._spans.append(_Span(record["first_read"], order))
        self._firsts = [span.first for span in self._spans]
        self._steps = state["epoch_steps"]
        self._handed = self._made = state["handed"]
        self._next_read = self._made_read = state["next_read"]
        self._owed_uses = state["owed_uses"]
        self._debt = [state["oldest_read"], self._next_read, self._owed_uses]
