"""Under auto on two machines, the state that rank 0 saves resumes both. Each has its own daemon."""

import json
import os
import subprocess
import sys

import pytest

from harness import Daemon

pytestmark = pytest.mark.client_side

TRAINER = """
import json, sys, time
from pathlib import Path
import torch, torch.distributed as distributed
import echod
from harness import digests

rank, folder = int(sys.argv[1]), Path(sys.argv[2])
saved = folder / "state.json"
distributed.init_process_group("gloo", f"file://{folder}/{sys.argv[3]}", rank=rank, world_size=2)
loader = echod.Loader("s", echo="auto")
if saved.exists():
    loader.load_state_dict(json.loads(saved.read_text()))
    assert rank or loader.state_dict() == json.loads(saved.read_text())
else:
    retuned = torch.tensor(0)
    while not retuned:
        for _ in range(20):
            next(loader)
            time.sleep(0.002)
        long_ago = any(each["step"] < loader.step - 30 for each in loader.retunes())
        retuned += rank == int(sys.argv[4]) and long_ago
        distributed.all_reduce(retuned)
    loader.retune_all(2, step=loader.step + 10)
    if rank == 0:  # as scripts do it
        saved.write_text(json.dumps(loader.state_dict()))
    distributed.barrier()
print(json.dumps({"first": loader.state_dict(), "batches": digests(loader, 40)}))
distributed.barrier()
"""


def run(daemons, folder, name, slow):
    processes = [
        subprocess.Popen(
            [sys.executable, "-c", TRAINER, str(rank), folder, name, str(slow)],
            env={**os.environ, "ECHOD_DIR": str(daemon.folder), "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
        )
        for rank, daemon in enumerate(daemons)
    ]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    return [json.loads(output) for output in outputs]


@pytest.mark.parametrize("slow", [0, pytest.param(1, marks=pytest.mark.long)])
def test_rank_0s_state_resumes_each_machine_at_its_own_place(train, tmp_path, slow):
    with Daemon() as here, Daemon() as there:
        for rank, daemon in enumerate((here, there)):
            daemon.put("s", **train, read_limit="1M" if rank == slow else None)
        unbroken = run((here, there), tmp_path, "first", slow)
        resumed = run((there, here), tmp_path, "second", slow)
    assert unbroken[0]["first"]["retunes"] != unbroken[1]["first"]["retunes"]
    assert [each["batches"] for each in resumed] == [each["batches"] for each in unbroken]
