"""Feeds an iterable data set.

Workers give their items in chunks of a batch, in strict turn, as under torch's loader. While
nothing is echoed, a chunk is a step. From a pass's first echo on, chunks are kept in a queue, from
which each fresh read takes an item. An item can't be made again, so it stays until its last use.
"""

from __future__ import annotations

import collections
import dataclasses
import pickle
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...errors import Error
from .memory import Block
from .pipeline import Pipeline
from .plans import Planned
from .runner import item_keys
from .seeds import key_of
from .steps import FOR_ITERABLE, Step, echo_step
from .tasks import Pull, Reply

# The part of the memory that the buffer may take. Chunks and batches on their way need the rest.
_BUFFER_SHARE = 0.4
_STEPS_BETWEEN_FITS = 32


class _Item(NamedTuple):
    block: Block
    key: int
    pass_number: int
    place: int  # its chunk's number times the batch size, and its place in the chunk


class _Position(NamedTuple):
    pass_number: int
    seed: int
    place: int
    queued: bool


@dataclasses.dataclass
class _Chunk:
    number: int
    reply: Reply | None = None
    blocks: Sequence[Block] = ()


class IteratedFeeder:
    def __init__(
        self, pipeline: Pipeline, width: int, drop_last: bool, new_pass: Callable[[], None]
    ) -> None:
        """`new_pass` gets the workers ready for one."""
        self._pipeline, self._plans = pipeline, pipeline.plans
        self._width, self._drop_last, self._new_pass = width, drop_last, new_pass
        self._stride = max(pipeline.pool.size, 1)
        self._live: dict[int, _Item] = {}
        self._lost: dict[int, list[int]] = {}  # from a state: by place, the reads that had it
        self._at = self._handed_at = _Position(-1, 0, 0, False)
        self._steps: int | None = None
        self._handed = self._made = self._fit_at = self._item_bytes = 0
        self._seed = 0
        self._over = self._drained = self._pass_over = True
        self._bound: list[tuple[Step, list[int]]] = []
        self._states: dict[tuple[int, int], bytes] = {}  # before a chunk, by pass and chunk
        self._reset_pass()

    def _reset_pass(self, chunk: int = 0) -> None:
        self._chunks: collections.deque[_Chunk] = collections.deque()
        self._queue: collections.deque[_Item] = collections.deque()
        self._next_chunk, self._ended = chunk, 0
        self._starts: dict[int, tuple[int, bytes]] = {}

    def _begin_pass(self) -> None:
        self._at = _Position(self._at.pass_number + 1, self._seed, 0, False)
        self._pass_over = False
        self._lost = {}
        self._reset_pass()
        self._new_pass()

    @property
    def drained(self) -> bool:
        return self._drained

    @property
    def finished(self) -> bool:
        return self._over

    @property
    def holds_pass(self) -> bool:
        """Whether echoing has left the workers' iterators unfinished."""
        return self._over and not self._pass_over

    def begin(self, seed: int, steps: int | None) -> None:
        for step, reads in self._bound:
            for read in reads:
                self._live.pop(read, None)
            step.note = None
        self._bound.clear()
        self._seed, self._steps = seed, steps
        if not self.holds_pass:
            self._at = self._handed_at
            self._begin_pass()
            self._handed_at = self._at
        self._handed = self._made = 0
        self._over = self._drained = False

    def _pull(self) -> Pull:
        chunk, self._next_chunk = self._next_chunk, self._next_chunk + 1
        key = key_of(self._at.seed, self._at.pass_number)
        start = self._starts.get(chunk % self._stride)
        return Pull(key, chunk, self._stride, self._width, self._drop_last, start)

    def _note_reply(self, chunk: int, reply: Reply) -> None:
        """Gets the replies in the order of their chunks."""
        self._ended = self._ended + 1 if reply.ended else 0
        if reply.state:
            self._starts[chunk % self._stride] = chunk + self._stride, reply.state
            self._states[self._at.pass_number, chunk + self._stride] = reply.state

    def _request_chunks(self, needed: bool) -> None:
        memory = self._pipeline.memory
        while len(self._chunks) < self._pipeline.window and self._ended < self._stride:
            ahead = (len(self._chunks) + 1) * self._width * self._item_bytes
            urgent = needed and not self._chunks
            if not urgent and (not self._pipeline.pool.size or ahead > memory.free):
                return
            pull = self._pull()
            chunk = _Chunk(pull.chunk)
            self._chunks.append(chunk)

            def done(reply: Reply | None, blocks: list[Block], chunk: _Chunk = chunk) -> None:
                chunk.reply, chunk.blocks = reply, blocks

            self._pipeline.pull(pull, done)

    def _fill_queue(self, count: int, needed: bool) -> Reply | None:
        """Returns a reply that has failed."""
        while (len(self._queue) < count or self._lost) and self._ended < self._stride:
            self._request_chunks(needed)
            if not self._chunks or not (reply := self._chunks[0].reply):
                return None
            chunk = self._chunks.popleft()
            self._note_reply(chunk.number, reply)
            if reply.failure:
                return reply
            self._item_bytes = reply.kept_bytes // reply.reads if reply.reads else self._item_bytes
            number, seed, taken, _ = self._at
            keys = item_keys(key_of(seed, number), chunk.number, len(chunk.blocks))
            for offset, (block, key) in enumerate(zip(chunk.blocks, keys)):
                item = _Item(block, key, number, chunk.number * self._width + offset)
                self._live.update(dict.fromkeys(self._lost.pop(item.place, ()), item))
                if item.place >= taken:
                    self._queue.append(item)
            if (chunk.number + 1) * self._width >= taken:
                self._lost = {}
        return None

    def _fit_buffer(self) -> None:
        """Holds the data set back, by a retune, where its echoes wouldn't fit in memory."""
        memory, step = self._pipeline.memory, self._plans.step
        first = not self._fit_at
        if not self._item_bytes or step < self._fit_at or (memory.used < memory.free and not first):
            return
        self._fit_at = step + _STEPS_BETWEEN_FITS
        fits = max(int(_BUFFER_SHARE * memory.limit / self._item_bytes), self._width)
        if self._plans.shrink_buffer(fits):
            warnings.warn(
                f"echo.buffer is now {fits}, since an iterable's samples can't be made again and "
                "no more fit in memory; raise the daemon's --memory to space echoes further",
                stacklevel=2,
            )

    def _chunk_step(self, planned: Planned) -> Step:
        pull = self._pull()
        self._at = self._at._replace(place=self._next_chunk * self._width)
        return Step(planned, (), (), pull=pull, note=(self._at, ()))

    def _queued_step(self, planned: Planned, needed: bool) -> Step | None:
        def unknown() -> list[int]:
            reads = dict.fromkeys(read for read, *_ in planned.rows)
            return [read for read in reads if read not in self._live]

        failed = self._fill_queue(len(unknown()), needed)
        if failed:
            return Step(planned, (), (), note=(self._at, ()), reply=failed, batch=lambda: None)
        fresh = unknown()
        if len(self._queue) < len(fresh) or self._lost:
            if self._ended < self._stride:
                return None
            self._lost = {}
            if self._steps is not None and (self._at.place or self._queue):
                rest = self._queue
                self._begin_pass()
                self._at, self._queue = self._at._replace(queued=True), rest
                return self._queued_step(planned, needed)
            self._drained = self._pass_over = True
            if self._drop_last or not self._queue:
                return None
        bound = fresh[: len(self._queue)]
        for read in bound:
            item = self._live[read] = self._queue.popleft()
            if item.pass_number == self._at.pass_number:
                self._at = self._at._replace(place=item.place + 1)
        items = {read: self._live.get(read) for read, *_ in planned.rows}

        def look_up(read: int) -> tuple[list[int], list[Any], Sequence[Any]] | None:
            item = items[read]
            return item and ([item.key], [item.block.place], [item.place])

        step = echo_step(planned, FOR_ITERABLE, look_up)
        step.note = self._at, items
        self._bound.append((step, bound))
        self._fit_buffer()
        return step

    def next_step(self, needed: bool) -> Step | None:
        planned = None if self._drained else self._plans.take(needed)
        if planned is None:
            return None
        if planned.plain and not self._at.queued:
            self._made += 1
            return self._chunk_step(planned)
        if planned.plain:
            reads = range(planned.first_read, planned.first_read + planned.fresh)
            planned = planned._replace(rows=[(read, 0, 1, 0) for read in reads])
        step = None
        # The replies to chunks that were steps have to be noted first.
        if self._at.queued or self._made == self._handed:
            self._at = self._at._replace(queued=True)
            step = self._queued_step(planned, needed)
        if step is None:
            self._plans.put_back()
            self._over = self._drained and self._made == self._handed
            return None
        self._made += 1
        self._drained |= self._steps is not None and self._made >= self._steps
        return step

    def hand(self, step: Step) -> None:
        self._handed_at, reply = step.note[0], step.reply
        self._handed += 1
        if step.pull and reply:
            self._note_reply(step.pull.chunk, reply)
            first = step.pull.chunk * self._width
            step.ids, step.uses = range(first, first + reply.samples), bytes(reply.samples)
            if not reply.samples:
                self._handed, self._made = self._handed - 1, self._made - 1
            if self._ended == self._stride:
                self._pipeline.drop_ahead()
                self._made = self._handed
                self._drained = self._pass_over = True
        if self._bound and self._bound[0][0] is step:
            del self._bound[0]
        for read, use, count, _ in () if step.pull else step.planned.rows:
            if use + 1 == count:
                self._live.pop(read, None)
        self._over = self._drained and self._made == self._handed
        if len(self._states) > 2 * self._stride:
            oldest = self._handed_at.pass_number, self._first_chunk() - self._stride
            self._states = {at: state for at, state in self._states.items() if at >= oldest}

    def _first_chunk(self) -> int:
        """The first that a resumed run has to read."""
        number, _, place, _ = self._handed_at
        places = (item.place for item in self._live.values() if item.pass_number == number)
        return min([next(places, place), place, *self._lost]) // self._width

    def state(self) -> dict[str, Any]:
        at, first = self._handed_at, self._first_chunk()
        chunks = range(first, first + self._stride)
        states = (self._states.get((at.pass_number, chunk)) for chunk in chunks)
        ahead = {read for _, reads in self._bound for read in reads}
        live = [
            [read, item.place]
            for read, item in self._live.items()
            if item.pass_number == at.pass_number and read not in ahead
        ]
        all_handed = self._handed == self._steps and not at.queued
        return {
            "position": list(at),
            "workers": self._stride,
            "handed": self._handed,
            "epoch_over": self._over or all_handed,
            "pass_over": (self._over and self._pass_over) or all_handed,
            "first_chunk": first,
            "live": live + [[read, place] for place, reads in self._lost.items() for read in reads],
            "data_set": [state and {"state": pickle.loads(state)} for state in states],
        }

    def load(self, state: dict[str, Any], steps: int | None, same_rank: bool) -> None:
        """Another rank's place in the data says nothing about this one's, but its counts do."""
        if state["workers"] != self._stride and not state["pass_over"]:
            raise Error(
                f"state: it was saved with {state['workers']} iterators of the data set, one for "
                f"each worker, and this loader has {self._stride}; give it the same num_workers"
            )
        self._at = self._handed_at = _Position(*state["position"])
        self._seed, self._steps, first = self._at.seed, steps, state["first_chunk"]
        self._handed = self._made = state["handed"]
        self._over = self._drained = state["epoch_over"]
        self._pass_over = state["pass_over"]
        self._reset_pass(first)
        for read, place in state["live"]:
            self._lost.setdefault(place, []).append(read)
        for chunk, saved in enumerate(state["data_set"] if same_rank else (), first):
            if saved:
                self._states[self._at.pass_number, chunk] = pickle.dumps(saved["state"])
                self._starts[chunk % self._stride] = chunk, pickle.dumps(saved["state"])
        if not self._pass_over:
            self._new_pass()
