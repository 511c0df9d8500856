"""The thread that makes a batch during the step before it."""

from __future__ import annotations

import atexit
import queue
import threading
import weakref
from typing import Any

from .._tasks import Task

_running: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Python ends a daemon thread by unwinding its stack, which aborts inside torch's C++."""
    for prefetcher in list(_running):
        prefetcher.stop()


def _serve(tasks: queue.SimpleQueue[Task[Any] | None]) -> None:
    while task := tasks.get():
        task.run()
        del task  # an error in it refers to the loader, which must be free to be collected


class Prefetcher:
    """Runs one task at a time on a thread of its own. A forked child gets a new thread."""

    def __init__(self) -> None:
        self._tasks: queue.SimpleQueue[Task[Any] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._latest: Task[Any] | None = None

    def submit(self, task: Task[Any]) -> None:
        """Cancels the task before."""
        self.cancel()
        if not (self._thread and self._thread.is_alive()):
            self._tasks = queue.SimpleQueue()
            thread = threading.Thread(target=_serve, args=(self._tasks,), name="echod", daemon=True)
            weakref.finalize(self, self._tasks.put, None)
            _running.add(self)
            thread.start()
            self._thread = thread
        self._latest = task
        self._tasks.put(task)

    def cancel(self) -> None:
        """Returns once no task is running."""
        task, thread = self._latest, self._thread
        if task:
            task.cancel()
        if task and thread and thread.is_alive() and thread is not threading.current_thread():
            task.wait()

    def stop(self) -> None:
        self.cancel()
        thread, self._thread = self._thread, None
        self._tasks.put(None)
        if thread and thread is not threading.current_thread():
            thread.join()
