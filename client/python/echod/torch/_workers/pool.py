"""Brings tasks to workers and replies back, and replaces workers that die. It has no thread: the
trainer drives it while it asks for a batch."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import os
import pickle
import select
import signal
import time
import warnings
from collections.abc import Callable
from multiprocessing import reduction
from typing import Any

from ...errors import Error
from . import values
from .failures import Failure
from .memory import Files
from .process import Start, serve, shard_data_pipe
from .runner import Runner, name_sample
from .tasks import Code, Reply, Task

_MOST_DEATHS = 3
_PARTING_SECONDS = 1.0
_WAIT_MS = 100

# Gets the reply, or None if the task was given up.
Done = Callable[["Reply | None"], None]


@dataclasses.dataclass
class _Order:
    task: Task
    done: Done
    deaths: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)


class InlinePool:
    """Runs a task in the trainer, when that waits for it."""

    size = 0

    def __init__(self, files: Files) -> None:
        self._files = files
        self._runner: Runner | None = None
        self._orders: collections.deque[_Order] = collections.deque()

    def start(self, code: Code, start: Start) -> None:
        shard_data_pipe(code.dataset, start)
        self._runner = Runner(code, self._files, None)

    @property
    def running(self) -> bool:
        return self._runner is not None

    def submit(self, task: Task, done: Done, worker: int | None) -> None:
        self._orders.append(_Order(task, done))

    def collect(self, wait: bool, other_fd: int | None = None) -> None:
        if wait and self._orders and self._runner:
            order = self._orders.popleft()
            order.done(self._runner.run(order.task))
        elif wait and other_fd is not None:
            poll = select.poll()
            poll.register(other_fd, select.POLLIN)
            poll.poll(_WAIT_MS)

    def describe_work(self) -> str:
        return ""

    def stop(self) -> None:
        self._runner = None
        while self._orders:
            self._orders.popleft().done(None)


class _Worker:
    def __init__(self, context: Any, code: Code, start: Start) -> None:
        self.line, theirs = context.Pipe()
        self.progress = context.RawArray("Q", 2)  # the sample's key, and the task's serial
        self.files: set[int] = set()
        self.process = context.Process(
            target=serve, args=(code, start, theirs, self.progress), daemon=True
        )
        with theirs:
            self.process.start()

    def send(self, serial: int, message: object) -> None:
        with contextlib.suppress(OSError):  # its death shows when its reply is awaited
            self.line.send_bytes(values.dump_in_one((serial, message)))

    def share(self, files: Files) -> None:
        for file in files.fds.keys() - self.files:
            self.files.add(file)
            self.send(0, file)
            with contextlib.suppress(OSError):
                reduction.send_handle(self.line, files.fds[file], self.process.pid)

    def end(self, deadline: float) -> str:
        """Returns how it ended."""
        self.process.join(max(deadline - time.monotonic(), 0))
        self.process.kill()
        self.process.join()
        self.line.close()
        code = self.process.exitcode
        self.process.close()
        if code >= 0:
            return f"exit status {code}"
        hint = ", as when memory runs out" if code == -signal.SIGKILL else ""
        return f"signal {-code} ({signal.strsignal(-code)}{hint})"


class ProcessPool:
    def __init__(self, files: Files, size: int, context: Any) -> None:
        self.size, self._files, self._context = size, files, context
        self._workers: list[_Worker] = []
        self._orders: list[dict[int, _Order]] = [{} for _ in range(size)]
        self._serial, self._pid = 0, os.getpid()

    @property
    def running(self) -> bool:
        return bool(self._workers)

    def start(self, code: Code, start: Start) -> None:
        """Replaces any workers that there are. Their tasks go to the new ones."""
        self._end_workers()
        self._code, self._start = code, start
        for number in range(self.size):
            self._workers.append(_Worker(self._context, code, start._replace(number=number)))
            self._send_again(number)

    def _send(self, number: int, serial: int, task: Task) -> None:
        self._workers[number].share(self._files)
        self._workers[number].send(serial, task)

    def _send_again(self, number: int) -> None:
        for serial, order in self._orders[number].items():
            self._send(number, serial, order.task)

    def submit(self, task: Task, done: Done, worker: int | None) -> None:
        """With no `worker`, the one that has the fewest tasks gets it."""
        if worker is None:
            worker = min(range(self.size), key=lambda number: len(self._orders[number]))
        self._serial += 1
        self._orders[worker % self.size][self._serial] = _Order(task, done)
        self._send(worker % self.size, self._serial, task)

    def collect(self, wait: bool, other_fd: int | None = None) -> None:
        """Takes the replies that have come. With `wait`, it first waits a tenth of a second for
        one, or until `other_fd` can be read."""
        poll, numbers = select.poll(), {}
        for number, worker in enumerate(self._workers):
            numbers[worker.line.fileno()] = number
            poll.register(worker.line, select.POLLIN)
        if other_fd is not None:
            poll.register(other_fd, select.POLLIN)
        ready = poll.poll(_WAIT_MS if wait else 0)
        if wait and not ready:  # a dead worker's own children may hold its pipe open
            for number, worker in enumerate(self._workers):
                if not worker.process.is_alive():
                    self._replace(number)
        for fd, _ in ready:
            while fd in numbers and self._receive(numbers[fd]):
                if (fd, select.POLLIN) not in poll.poll(0):
                    break

    def _receive(self, number: int) -> bool:
        try:
            serial, reply = pickle.loads(self._workers[number].line.recv_bytes())
        except (EOFError, OSError):
            self._replace(number)
            return False
        self._orders[number].pop(serial).done(reply)
        return True

    def _replace(self, number: int) -> None:
        worker, orders = self._workers[number], self._orders[number]
        pid, how = worker.process.pid, worker.end(time.monotonic() + _PARTING_SECONDS)
        key, serial = worker.progress
        # One that dies before its first task, as for want of a main guard, has to be given up too.
        serial = serial if serial in orders else next(iter(orders), 0)
        culprit = orders.get(serial)
        if culprit:
            culprit.deaths[key] += 1
        given_up = culprit and culprit.deaths[key] == _MOST_DEATHS and orders.pop(serial)
        self._workers[number] = _Worker(
            self._context, self._code, self._start._replace(number=number)
        )
        self._send_again(number)
        if given_up:
            what = name_sample(given_up.task, key) if key else "a batch"
            error = Error(f"{_MOST_DEATHS} workers died while making {what}, the last with {how}")
            given_up.done(Reply(failure=Failure(error, "for a worker that died", None)))
        else:
            message = f"DataLoader worker {number} (pid {pid}) ended with {how}, and was replaced"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _end_workers(self) -> None:
        """An idle worker ends by itself, and so flushes what users' code has written."""
        workers, self._workers = self._workers, []
        if self._pid != os.getpid():
            return
        for worker in workers:
            worker.send(0, None)
        deadline = time.monotonic() + _PARTING_SECONDS
        for worker in workers:
            with contextlib.suppress(ValueError):  # it was being replaced
                worker.end(deadline)

    def describe_work(self) -> str:
        parts = []
        for number, (worker, orders) in enumerate(zip(self._workers, self._orders)):
            key, serial = worker.progress
            if serial in orders:
                what = name_sample(orders[serial].task, key) if key else "a batch"
                parts.append(f"worker {number} (pid {worker.process.pid}) is making {what}")
        return "; ".join(parts)

    def stop(self) -> None:
        self._end_workers()
        for orders in self._orders:
            while orders:
                orders.popitem()[1].done(None)
