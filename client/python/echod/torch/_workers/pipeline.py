"""Makes the steps ahead of the trainer, and keeps what their echoes need while there is room."""

from __future__ import annotations

import collections
import dataclasses
import functools
import time
import warnings
from collections.abc import Callable
from concurrent import futures
from typing import Any

from ... import _native
from ..._attachment import Attachment
from ...errors import StallWarning
from . import values
from .memory import REGION_BYTES, Block, Memory, Region, ValueWriter
from .plans import Plans
from .pool import InlinePool, ProcessPool
from .steps import Feeder, Step
from .tasks import UNKEPT, Delivered, Pull, Reply, Row, Task

_WAIT_SECONDS, _STALL_SECONDS = 0.1, 30
_NATIVE_STEPS_AHEAD = 2


@dataclasses.dataclass
class Options:
    workers: int = 0
    prefetch_factor: int = 2
    context: Any = None
    timeout: float = 0
    finish: Callable[[Any], Any] | None = None  # pins or moves a batch, on a thread
    finish_setup: Callable[[], None] | None = None


class _Kept:
    __slots__ = ("block", "refused", "underway")

    def __init__(self) -> None:
        self.block: Block | None = None
        self.underway = self.refused = False


class Pipeline:
    def __init__(self, plans: Plans, options: Options, in_daemon: bool = False) -> None:
        """`in_daemon` says that no step needs a worker."""
        self.plans, self.memory, self._options = plans, Memory(), options
        plans.granted = self.memory.follow
        self.pool: InlinePool | ProcessPool = InlinePool(self.memory.files)
        self.window = _NATIVE_STEPS_AHEAD if in_daemon else 1
        if options.workers and not in_daemon:
            self.pool = ProcessPool(self.memory.files, options.workers, options.context)
            self.window = options.workers * options.prefetch_factor
        self._ahead: collections.deque[Step] = collections.deque()
        self._blocked: list[Step] = []  # by values that other tasks are making
        self._kept: dict[int, _Kept] = {}
        self._thread: futures.ThreadPoolExecutor | None = None
        self._turn = self._promised = self._batch_bytes = self._value_bytes = 0
        self._handed_at = self._attempt = 0
        self._work = _native.Work()
        self.redoes = True  # whether an echo differs from its read's first use

    # Tasks.

    def _submit(
        self, task: Task, worker: int | None, held: object, done: Callable[..., None]
    ) -> None:
        """`held` lives until the reply. `done` gets that, the blocks and the batch's region."""
        memory = self.memory
        task.budget = min(memory.budget, REGION_BYTES)
        keeps = memory.region() if task.room else None
        output = memory.region(for_batch=True) if task.collates and self.pool.size else None
        task.keeps = keeps.address if keeps else None
        task.output = output.address if output else None
        promised = 0 if task.pull else task.room
        self._promised += promised
        parcel = self._pack(task)

        def receive(reply: Reply | None, held: object = (held, parcel)) -> None:
            self._promised -= promised
            if reply is None:
                done(None, [], None)
                return
            self._note_work(reply)
            places = [place for place in reply.kept if place]
            if keeps and places:
                memory.resize(keeps, places[-1].offset + places[-1].size - keeps.address.offset)
            if output and reply.batch:
                self._batch_bytes = reply.batch.size
                memory.resize(output, max(output.size, reply.batch.size))
            done(reply, [place and keeps and Block(keeps, place) for place in reply.kept], output)

        self.pool.submit(task, receive, worker)

    def _pack(self, task: Task) -> Region | None:
        """What the daemon has delivered goes to a worker through memory, not through its pipe."""
        inputs = [row.inputs for row in task.rows]
        if not self.pool.size or not any(each and type(each[0]) is Delivered for each in inputs):
            return None
        region = self.memory.region(for_batch=True)
        writer = ValueWriter(self.memory.files, region.address, REGION_BYTES)
        task.parcel = writer.write(values.dump(inputs))
        assert task.parcel
        self.memory.resize(region, max(region.size, task.parcel.size))
        task.rows = [
            row._replace(inputs=[Delivered(each.id, None) for each in row.inputs or ()])
            for row in task.rows
        ]
        return region

    def _note_work(self, reply: Reply) -> None:
        work = self._work
        work.read_ns += reply.read_ns
        work.use_ns += reply.use_ns
        work.collate_ns += reply.other_ns
        work.reads += reply.reads
        work.uses += reply.uses
        work.collated += reply.samples
        if reply.kept:
            self._value_bytes = reply.kept_bytes // len(reply.kept)
            work.lacks_room |= None in reply.kept

    def _priority(self, step: int) -> tuple[int, int]:
        """Tasks that were given up go first, so that no iterator gets two passes in turn."""
        return self._attempt, step

    def pull(self, pull: Pull, done: Callable[[Reply | None, list[Block]], None]) -> None:
        """Has a worker keep its iterator's next items, even beyond the limit."""
        task = Task(self._priority(self.plans.step + len(self._ahead)), [], pull, collates=False)
        task.room = min(self.memory.budget, REGION_BYTES)
        self._submit(task, pull.chunk, None, lambda reply, blocks, _: done(reply, blocks))

    def _room_for(self, count: int) -> int:
        free = max(self.memory.free - self._promised, 0)
        self._work.lacks_room |= free < count * self._value_bytes
        if free < self._value_bytes:
            return 0
        share = max(2 * count * self._value_bytes, free // (2 * self.window))
        return min(free, share, REGION_BYTES)

    def _send(self, step: Step, rows: list[Row], collates: bool, held: object = None) -> None:
        wanted = [self._kept[row.read] for row in rows if row.keep]
        room = self._room_for(len(wanted)) if wanted else 0
        for entry in wanted:
            entry.underway, entry.refused = room > 0, entry.refused or not room
        if not collates and not room:
            return

        def done(reply: Reply | None, blocks: list[Block | None], output: Region | None) -> None:
            for entry in wanted:
                entry.underway = False
            for entry, block in zip(wanted, blocks):
                entry.block, entry.refused = block, not block
            if reply and collates:
                self._complete(step, reply, output)

        worker = step.pull.chunk if step.pull else self._turn if collates else None
        self._turn += collates
        task = Task(self._priority(step.planned.step), rows, step.pull, collates, room=room)
        self._submit(task, worker, (held, step.note), done)

    def _dispatch(self, step: Step, first_try: bool) -> bool:
        """A step that needs what another task is making has its own reads started meanwhile."""
        rows, blocks, unmade, blocked = [], [], {}, False
        for row in step.rows:
            entry = None if row.stage == UNKEPT else self._kept.get(row.read)
            if entry is None and row.stage != UNKEPT:
                entry = self._kept[row.read] = _Kept()
            if entry is None or row.read in unmade:
                rows.append(row._replace(keep=False) if row.keep else row)
            elif entry.block:
                blocks.append(entry.block)
                rows.append(Row(row.read, row.keys, None, row.use, row.stage, entry.block.place))
            elif entry.underway:
                blocked = True
            else:
                rows.append(row)
                unmade[row.read] = row
        step.missed.update(unmade.keys() & step.echoes)
        if not blocked:
            self._send(step, rows, True, blocks)
        elif first_try and unmade:
            self._send(step, [row._replace(keep=True) for row in unmade.values()], False)
        return not blocked

    def _complete(self, step: Step, reply: Reply, output: Region | None) -> None:
        step.reply = reply
        if reply.failure or (step.pull and not reply.samples):
            step.batch = lambda: None
        elif output:
            self._produce(step, functools.partial(self.memory.open_batch, output, reply.batch))
        else:
            self._produce(step, lambda: reply.batch)

    def _produce(self, step: Step, make: Callable[[], Any]) -> None:
        finish = self._options.finish
        if not finish and not step.local:
            step.batch = make
            return
        if self._thread is None:
            self._thread = futures.ThreadPoolExecutor(1, "echod", self._options.finish_setup)
        step.batch = self._thread.submit((lambda: finish(make())) if finish else make)

    # Steps.

    def _follow_budget(self) -> None:
        memory = self.memory
        memory.collect()
        if memory.free >= 0:
            return
        self._work.lacks_room = True
        for entry in reversed(self._kept.values()):
            if entry.block:
                entry.block, entry.refused = None, True
                memory.collect()
                if memory.free >= 0:
                    return
        memory.release_spare()

    def _look_ahead(self, feeder: Feeder, needed: bool) -> None:
        if self._blocked:
            self._blocked = [step for step in self._blocked if not self._dispatch(step, False)]
        # A blocked step takes two tasks, one after the other, so it has to start earlier.
        while len(self._ahead) < self.window + min(len(self._blocked), self.window):
            if self._ahead and (len(self._ahead) + 2) * self._batch_bytes > self.memory.limit:
                self._work.lacks_room = True
                return
            step = feeder.next_step(needed and not self._ahead)
            if step is None:
                return
            self._ahead.append(step)
            if step.local:
                self._produce(step, step.local)
            elif not step.batch and not self._dispatch(step, True):
                self._blocked.append(step)

    def _wait(self, feeder: Feeder) -> tuple[Step | None, bool]:
        """Returns the next step once it is made, and whether that took any waiting."""
        waited, timeout = False, self._options.timeout
        began, warn_after = time.monotonic(), _STALL_SECONDS
        self.pool.collect(False)
        while True:
            self._look_ahead(feeder, True)
            head = self._ahead[0] if self._ahead else None
            if head is None and feeder.drained:
                return None, waited
            batch = head and head.batch
            if isinstance(batch, futures.Future):
                waited |= not batch.done()
                if futures.wait([batch], _WAIT_SECONDS).done:
                    return head, waited
            elif batch:
                return head, waited
            else:
                waited = True
                self.pool.collect(True, self.plans.awaited_fd)
                if head and callable(head.batch):
                    return head, waited
            seconds = time.monotonic() - began
            if timeout and seconds > timeout:
                raise TimedOut
            if seconds > warn_after and (work := self.pool.describe_work()):
                message = f"no batch for {warn_after} seconds: {work}"
                warnings.warn(message, StallWarning, stacklevel=5)
                warn_after *= 4

    def next(self, feeder: Feeder) -> Step | None:
        """Hands out the next step, or None at the end of the epoch."""
        asked_at = time.monotonic_ns()
        self._follow_budget()
        waited = False
        while True:
            step, waited_now = self._wait(feeder)
            waited |= waited_now
            if step is None:
                self.plans.flush()
                self._handed_at = 0
                return None
            self._ahead.popleft()
            self.plans.hand()
            feeder.hand(step)
            if not (step.pull and step.reply and not step.reply.samples and not step.reply.failure):
                break
        self._forget_used(step)
        if self.pool.size or step.local:
            self._look_ahead(feeder, False)
        self._report(step, asked_at, waited)
        return step

    def _forget_used(self, step: Step) -> None:
        work = self._work
        work.misses += len(step.missed)
        for row in step.rows if step.echoes else ():
            entry = self._kept.get(row.read) if row.keep else self._kept.pop(row.read, None)
            work.lasting_misses += bool(entry and entry.refused and row.read in step.missed)

    def _report(self, step: Step, asked_at: int, waited: bool) -> None:
        work, now = self._work, time.monotonic_ns()
        if self._handed_at:
            work.waited_ns = now - asked_at if waited else 0
            work.busy_ns = now - self._handed_at - work.waited_ns
        self._handed_at = now
        work.delivered = len(step.uses)
        work.fresh = step.uses.count(0)
        work.echoes = len(step.echoes)
        work.workers, work.redoes, work.used_bytes = self.pool.size, self.redoes, self.memory.used
        self.plans.report(work)
        self._work = _native.Work()

    def drop_ahead(self) -> None:
        """Gives up the steps that weren't handed out. Their reads will be other samples."""
        for step in self._ahead:
            for row in step.rows:
                if row.read not in step.echoes and row.keep:
                    self._kept.pop(row.read, None)
        self._ahead.clear()
        self._blocked.clear()
        self._turn = self._handed_at = 0
        self._attempt += 1
        self.plans.restart()

    def start_over(self, attachment: Attachment) -> None:
        """The trainer has gone to another step, perhaps of another job."""
        self.drop_ahead()
        self._kept.clear()
        self.plans.attachment = attachment
        self.plans.seek(attachment.step)

    def close(self) -> None:
        self.pool.stop()
        if self._thread:
            self._thread.shutdown(cancel_futures=True)
        self._ahead.clear()
        self._blocked.clear()
        self._kept.clear()
        self.memory.close()
        self.plans.close()


class TimedOut(Exception):
    """No batch came within the timeout. The pipeline can go on."""
