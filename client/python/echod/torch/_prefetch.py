"""The thread that makes a batch during the step before it."""

from __future__ import annotations

import atexit
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")
_running: weakref.WeakSet[Prefetcher] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """Python ends a daemon thread by unwinding its stack, which aborts inside torch's C++."""
    for prefetcher in list(_running):
        prefetcher.stop()


class Prefetcher:
    """Runs calls in order on a thread of its own. A call that waits must watch `cancelled`."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
            del call  # it refers to the loader, which must be free to be collected

    def submit(self, function: Callable[[], _Result]) -> Future[_Result]:
        future: Future[_Result] = Future()

        def call() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="echod", daemon=True)
            self._thread.start()
            _running.add(self)
        self._calls.put(call)
        return future

    def stop(self) -> None:
        """Cancels the call in progress, and waits for the thread to end."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self.cancelled.set()
            self._calls.put(None)
            if thread is not threading.current_thread():
                thread.join()
