"""A call that runs on another thread, so that the wait for it ends at Ctrl-C."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

# Waits are cut into pieces, so that Ctrl-C works whichever thread the signal reaches.
WAIT_SECONDS = 0.1

_Result = TypeVar("_Result")


class Task(Generic[_Result]):
    """Unlike a Future it takes no lock in Python, which a signal handler could find held."""

    def __init__(self, function: Callable[[Task[_Result]], _Result]) -> None:
        self.cancelled = self.begun = self.done = False
        self._function = function
        self._results: list[_Result] = []
        self._errors: list[BaseException] = []
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        self.begun = True
        try:
            if not self.cancelled:
                self._results.append(self._function(self))
        except BaseException as error:
            self._errors.append(error)
        del self._function
        if self.cancelled:
            self.cancel()
        self.done = True
        self._running.release()

    def cancel(self) -> None:
        """Drops the outcome. A function that waits should watch `cancelled`."""
        self.cancelled = True
        self._results.clear()
        self._errors.clear()

    def wait(self) -> None:
        """Returns once the task has ended, or is sure never to begin."""
        while not self.done and (self.begun or not self.cancelled):
            self._running.acquire(timeout=WAIT_SECONDS)

    def result(self) -> _Result | None:
        """Gives the outcome away. None if the task was cancelled."""
        self.wait()
        errors, results = self._errors[:], self._results[:]
        self.cancel()
        if errors:
            raise errors.pop()
        return results.pop() if results else None


def interruptibly(function: Callable[[], _Result]) -> _Result:
    """After an interruption the function still runs to its end, and its result is dropped."""
    task = Task(lambda task: function())
    try:
        threading.Thread(target=task.run, name="echod", daemon=True).start()
        result = task.result()
    finally:
        task.cancel()
    assert result is not None
    return result
