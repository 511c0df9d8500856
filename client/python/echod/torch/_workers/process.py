"""A worker process."""

from __future__ import annotations

import os
import pickle
import queue
import random
import signal
import threading
from multiprocessing import connection, parent_process, reduction
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterDataPipe, MapDataPipe, graph_settings
from torch.utils.data._utils import worker as torch_worker

from .collate import avoid_torchs_shared_memory
from .failures import Failure
from .memory import Files
from .runner import Runner
from .seeds import key_of
from .tasks import Code, Reply, Task

_ORPHAN_CHECK_SECONDS = 0.5
_NICENESS = 4  # as the daemon's workers have, so that they don't keep the trainer from its core


class Start(NamedTuple):
    number: int
    workers: int
    seed: int
    rank: int
    world_size: int


def shard_data_pipe(dataset: Any, start: Start) -> None:
    """What torch's loader does for a DataPipe."""
    if isinstance(dataset, (IterDataPipe, MapDataPipe)):
        parts = max(start.workers, 1) * start.world_size
        graph_settings.apply_sharding(dataset, parts, start.number * start.world_size + start.rank)


def _listen(line: Any, files: Files, tasks: queue.PriorityQueue[Any]) -> None:
    """On a thread, so that the trainer never waits to send, and a worker that is stuck in users'
    code still ends with its trainer. Forked siblings hold the trainer's ends of these pipes too."""
    parent, trainer = os.getppid(), parent_process()
    assert trainer
    try:
        while os.getppid() == parent:
            ready = connection.wait([line, trainer.sentinel], _ORPHAN_CHECK_SECONDS)
            if trainer.sentinel in ready:
                break
            if not ready:
                continue
            serial, message = pickle.loads(line.recv_bytes())
            if isinstance(message, int):
                files.fds[message] = reduction.recv_handle(line)
            else:
                tasks.put((message.priority if message else (-1, 0), serial, message))
    except (EOFError, OSError):
        pass
    os._exit(1)


def _set_up(code: Code, start: Start) -> None:
    seed = start.seed + start.number
    os.nice(_NICENESS)
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(key_of(seed) >> 32)
    torch_worker._worker_info = torch_worker.WorkerInfo(
        id=start.number, num_workers=start.workers, seed=seed, dataset=code.dataset
    )
    avoid_torchs_shared_memory()
    shard_data_pipe(code.dataset, start)
    if code.worker_init:
        code.worker_init(start.number)


def serve(code: Code, start: Start, line: Any, progress: Any) -> None:
    # Ctrl-C reaches the whole process group, and is the trainer's to handle.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    files = Files()
    tasks: queue.PriorityQueue[tuple[object, int, Task | None]] = queue.PriorityQueue()
    threading.Thread(target=_listen, args=(line, files, tasks), daemon=True).start()
    runner = failure = None
    try:
        _set_up(code, start)
        runner = Runner(code, files, start.number, memoryview(progress).cast("B").cast("Q"))
    except Exception as error:
        failure = Failure(error, "in worker_init_fn", start.number)
    while True:
        _, serial, task = tasks.get()
        if task is None:
            return
        progress[1] = serial
        reply = runner.run(task) if runner else Reply(failure=failure)
        progress[1] = 0
        try:
            line.send_bytes(pickle.dumps((serial, reply), pickle.HIGHEST_PROTOCOL))
        except OSError:
            return
