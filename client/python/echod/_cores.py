"""The cores of this process's job, where a launcher has bound each rank to a few of them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK")


def _of_slurm_tasks() -> set[int]:
    """srun tells each task the masks of all the tasks on its machine."""
    masks = os.environ.get("SLURM_CPU_BIND_LIST", "").split(",")
    if not os.environ.get("SLURM_CPU_BIND_TYPE", "").startswith("mask_cpu"):
        return set()
    bits = [int(mask.partition("*")[0], 16) for mask in masks]
    return {core for mask in bits for core in range(mask.bit_length()) if mask >> core & 1}


def _of_launcher() -> set[int]:
    """The launcher is the nearest ancestor that isn't part of this rank, as a wrapper script is."""
    own = [
        os.fsencode(f"{name}={os.environ[name]}") for name in _RANK_VARIABLES if name in os.environ
    ]
    pid = os.getppid()
    while own and own[0] in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
        pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    # Slurm's own process may use the whole machine.
    is_slurm = Path(f"/proc/{pid}/comm").read_bytes() == b"slurmstepd\n"
    return set() if is_slurm else os.sched_getaffinity(pid)


@contextlib.contextmanager
def of_job() -> Iterator[None]:
    """What this thread starts within it gets the job's cores, as far as its cgroup allows."""
    own = os.sched_getaffinity(0)
    cores = set(own)
    for find in (_of_slurm_tasks, _of_launcher):
        with contextlib.suppress(OSError, ValueError):  # the launcher may be another user's
            cores |= find()
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, own)
