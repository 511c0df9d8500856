"""Carries an exception from a worker to the trainer, with its own type."""

from __future__ import annotations

import contextlib
import pickle
import traceback
from collections.abc import Iterator


class _Verbatim(str):
    """KeyError shows its argument's repr, which would put the traceback on one line."""

    def __repr__(self) -> str:
        return str(self)


def _descendants(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _descendants(child)


class Failure:
    """`where` says which call failed, and for which sample."""

    def __init__(self, error: Exception, where: str, worker: int | None) -> None:
        self._where, self._worker = where, worker
        self._original = error if worker is None else None
        if worker is None:
            return
        kind = type(error)
        self._names = [(each.__module__, each.__qualname__) for each in kind.__mro__]
        self._traceback = "".join(traceback.format_exception(kind, error, error.__traceback__))
        self._pickled = b""
        with contextlib.suppress(Exception):
            self._pickled = pickle.dumps(error)

    def _kind(self) -> type[BaseException]:
        """By name, so that a class inside a function, which doesn't pickle, is found too."""
        known = {(each.__module__, each.__qualname__): each for each in _descendants(Exception)}
        return next(known[name] for name in self._names if name in known)

    def exception(self) -> BaseException:
        error = self._original or self._rebuild()
        if isinstance(error, StopIteration):  # it would end the epoch without a word
            error, cause = RuntimeError(f"StopIteration was raised {self._where}"), error
            error.__cause__ = cause
        elif self._original:
            vars(error).setdefault("__notes__", []).append(f"It was raised {self._where}.")
        return error

    def _rebuild(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self._pickled)
        except Exception:
            kind = self._kind()
            error = kind.__new__(kind)
        message = _Verbatim(
            f"Caught {self._names[0][1]} in DataLoader worker process {self._worker}, "
            f"{self._where}.\nOriginal {self._traceback}"
        )
        error.args = (message,)
        if isinstance(error, OSError) and error.errno is not None:
            error.strerror = message
        with contextlib.suppress(Exception):
            if message in str(error):
                return error
        error.__cause__ = RuntimeError(message)  # its class words its own text
        return error
