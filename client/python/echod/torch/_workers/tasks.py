"""What the trainer asks of a worker, and what it gets back. One of each serves a whole batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from .failures import Failure
from .memory import Address, Place

# How far a row has come when it is kept: not at all, or after its read, its use or its batch.
UNKEPT, READ, USED, COLLATED = range(4)


@dataclasses.dataclass
class Code:
    """The user's part of a loader, which each worker gets when it starts."""

    collate: Callable[[Any], Any]
    dataset: Any = None
    per_read: Callable[[Any], Any] | None = None
    per_use: Callable[[Any], Any] | None = None
    worker_init: Callable[[int], None] | None = None
    batched: bool = True  # if not, `collate` gets one sample rather than a list
    native: tuple[int, ...] | None = None  # which of an ImageFolder's transforms the daemon does


class Row(NamedTuple):
    """One use of one read: a sample, or several that stay together."""

    read: int
    keys: list[int]  # one for each sample, for its random numbers
    inputs: Any  # likewise: an index, or what the daemon or an iterable has given
    use: int = 0  # whose random numbers it gets
    stage: int = UNKEPT
    place: Place | None = None  # of its value at that stage, which then isn't made
    keep: bool = False  # its value has later uses


class Pull(NamedTuple):
    """Asks for an iterable data set's next items. Chunks go round the workers by their numbers."""

    key: int  # of the pass
    chunk: int
    stride: int
    size: int
    drop_short: bool
    start: tuple[int, bytes] | None  # an earlier chunk of this worker, and the state before it


@dataclasses.dataclass
class Task:
    priority: tuple[int, int]
    rows: list[Row]
    pull: Pull | None = None
    collates: bool = True
    output: Address | None = None
    keeps: Address | None = None
    room: int = 0  # for what it keeps
    budget: int = 0  # of the whole daemon
    parcel: Place | None = None  # the rows' inputs, where they are too large for a message


@dataclasses.dataclass
class Reply:
    batch: Any = None  # its place; without workers, the batch itself
    samples: int = 0
    kept: list[Place | None] = dataclasses.field(default_factory=list)
    kept_bytes: int = 0  # that all would have taken
    failure: Failure | None = None
    ended: bool = False  # the iterable has no more
    state: bytes | None = None  # the iterable's, pickled
    reads: int = 0
    uses: int = 0
    read_ns: int = 0
    use_ns: int = 0
    other_ns: int = 0


class Delivered(NamedTuple):
    """A row's input where the daemon has read the sample."""

    id: int
    value: Any
