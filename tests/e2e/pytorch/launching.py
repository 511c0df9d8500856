"""Runs the scripts in scripts/ under launchers, and reads what their ranks report."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import echod
from harness import BUILD, wait_until

SCRIPTS = Path(__file__).with_name("scripts")
MPI_FLAGS = ["--allow-run-as-root", "--oversubscribe", "--mca", "oob_tcp_if_include", "lo"]
SAMPLES, BATCH_SIZE = 203, 4


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def environment(daemon=None):
    quiet = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    quiet |= {"HF_HUB_OFFLINE": "1", "PATH": f"{BUILD}:{os.environ['PATH']}"}
    return {**os.environ, **quiet, **({"ECHOD_DIR": str(daemon.folder)} if daemon else {})}


def torchrun(count):
    address = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}", *address]


def accelerate_launch():
    """--multi_gpu is its way to start several processes itself. The scripts ask for the CPU."""
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"]
    address = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    return [*command, "--num_processes=2", "--gpu_ids=all", *address]


def script(name, source, folder, *options):
    folder.mkdir(exist_ok=True)
    return [SCRIPTS / f"{name}.py", source, folder, *options]


@contextlib.contextmanager
def started(command, folder, env):
    """Its output is printed at the end, for pytest to show after a failure."""
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            command, env=env, cwd=folder, stdout=output, stderr=output, start_new_session=True
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print((folder / "output").read_text())


def reports(folder):
    return [json.loads(path.read_text()) for path in sorted(folder.glob("rank-*.json"))]


def run(command, folder, env):
    with started(command, folder, env) as process:
        assert process.wait() == 0
    return reports(folder)


def waiting_ranks(folder, is_running=lambda: True):
    """The process ids of two ranks, once both wait for their signal."""
    paths = [folder / f"waiting-{rank}.pid" for rank in range(2)]
    wait_until(lambda: not is_running() or all(path.exists() for path in paths), 300)
    return [int(path.read_text()) for path in paths]


def check_division(ranks, count):
    """An epoch has each sample at most once and drops less than a step. An evaluation has all."""
    assert len(ranks) == count
    assert len({rank["job"] for rank in ranks}) == 1
    trained = [sample for rank in ranks for sample in rank["trained"]]
    assert len(set(trained)) == len(trained) == SAMPLES - SAMPLES % (BATCH_SIZE * count)
    assert sorted(sample for rank in ranks for sample in rank["evaluated"]) == list(range(SAMPLES))


@contextlib.contextmanager
def own_daemon(folder):
    """An environment in which loaders start a daemon of their own, in `folder`."""
    if os.path.exists("/run/echod/data.sock"):
        pytest.skip("loaders would find this machine's service")
    env = {**environment(), "XDG_RUNTIME_DIR": str(folder)}
    env.pop("ECHOD_DIR", None)
    try:
        yield env
    finally:
        with contextlib.suppress(echod.Error):
            status = echod._api.request(str(folder / "echod"), "GET", "/v1/status")
            os.kill(status["pid"], signal.SIGTERM)
