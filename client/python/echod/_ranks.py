"""A trainer's place in its job: from its arguments, torch.distributed, or its launcher."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import sys
from typing import Any, Literal, NamedTuple

from . import _native
from .errors import Error


def distributed() -> Any:
    """torch.distributed if the program has initialised it. Never imports torch."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


class Place(NamedTuple):
    rank: int
    world_size: int
    # Why the rank is only a stand-in, with which no batch may be taken.
    doubt: str = ""

    def __str__(self) -> str:
        return f"rank {self.rank} of {self.world_size}"


def launched() -> Place | None:
    """What torch.distributed or else the launcher's variables say at present."""
    if group := distributed():
        return Place(group.get_rank(), group.get_world_size())
    rank, world_size = ctypes.c_int32(), ctypes.c_int32()
    _native.check(_native.find_rank(rank, world_size))
    return Place(rank.value, world_size.value) if rank.value >= 0 else None


class Given(NamedTuple):
    """A loader's arguments."""

    rank: int | None
    world_size: int | Literal["auto"] | None
    replica: int | None = None

    def check(self) -> None:
        world_size = None if self.world_size == "auto" else self.world_size
        numbers = (
            ("rank", self.rank, 0),
            ("world_size", world_size, 1),
            ("replica", self.replica, 0),
        )
        for name, value, least in numbers:
            if value is not None and not (hasattr(value, "__index__") and least <= value < 2**31):
                raise Error(f"{name}: want a whole number from {least}, got {value!r}")
        if self.replica is not None and None in (self.rank, world_size):
            raise Error(
                "replica: a launcher numbers processes, not the ranks that they share; pass the "
                "data-parallel rank and world_size too"
            )

    def fixed(self, evaluation: bool) -> Place | None:
        """The place, where no launcher has a say in it."""
        if self.world_size is None or self.world_size == "auto":
            return Place(0, 1) if evaluation and self.world_size is None else None
        if self.rank is None and self.world_size > 1:
            return None
        return Place(self.rank or 0, self.world_size)

    def place(self, evaluation: bool) -> Place:
        if fixed := self.fixed(evaluation):
            return fixed
        found = launched()
        if self.world_size is None or self.world_size == "auto":
            rank, world_size, _ = found or (0, 1, "")
            if (
                not found
                and self.rank is None
                and os.environ.get("WORLD_SIZE", "") not in ("", "1")
            ):
                return Place(0, 1, "WORLD_SIZE is set, but RANK isn't")
            return Place(rank if self.rank is None else self.rank, world_size)
        if found and found.world_size == self.world_size:
            return found
        started = f"the launcher has started {found.world_size}" if found else "no launcher is seen"
        return Place(0, self.world_size, f"world_size is {self.world_size}, but {started}")

    def has_peers(self) -> bool:
        """Whether other ranks run beside this process, whatever part this loader reads."""
        processes = sys.modules.get("multiprocessing")
        if self.replica is not None:
            return True
        if self.world_size not in (None, "auto", 1) or (processes and processes.parent_process()):
            return True
        with contextlib.suppress(Error):  # damaged variables matter only where they give the rank
            return (launched() or Place(0, 1)).world_size > 1
        return False


def job() -> str | None:
    """For ranks that met through `init_method`, as under mp.spawn, and so have no MASTER_ADDR."""
    group = distributed()
    if not group or os.environ.get("MASTER_ADDR"):
        return None
    store = group.distributed_c10d._get_default_store()
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    if hasattr(store, "port"):
        return f"{os.geteuid()}@{store.host[:100]}:{store.port}"
    path = os.fsencode(getattr(store, "path", str(os.getppid())))
    return f"{os.geteuid()}@file:{hashlib.sha256(path).hexdigest()[:16]}"
