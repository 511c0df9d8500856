"""A trainer's place in its job, where torch.distributed knows it. libechod reads the variables."""

from __future__ import annotations

import hashlib
import os
import sys
from typing import Any

from .errors import Error


def distributed() -> Any:
    """torch.distributed if the program has initialised it. Never imports torch."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def place(rank: int | None, world_size: int | None, evaluation: bool) -> tuple[int, int]:
    """-1 leaves a value to the launcher's variables."""
    for name, value, least in (("rank", rank, 0), ("world_size", world_size, 1)):
        if value is not None and not (hasattr(value, "__index__") and least <= value < 2**31):
            raise Error(f"{name}: want a whole number from {least}, got {value!r}")
    if evaluation and world_size is None:
        return 0, 1
    if group := distributed():
        world_size = group.get_world_size() if world_size is None else world_size
        if rank is None and world_size > 1:
            rank = group.get_rank()
    return -1 if rank is None else rank, -1 if world_size is None else world_size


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
