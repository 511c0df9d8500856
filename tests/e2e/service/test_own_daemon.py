"""Daemons that need no root."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import echod
from harness import BUILD, digests, wait_until


@pytest.fixture(autouse=True)
def _own_session(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{BUILD}:{os.environ['PATH']}")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    monkeypatch.delenv("ECHOD_DIR", raising=False)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def own_pid(folder):
    return echod._api.request(str(folder), "GET", "/v1/status")["pid"]


def test_a_private_daemon_serves_its_block_and_then_is_gone(train):
    with echod.Daemon(threads=1, memory="64M") as daemon, echod.Loader(**train) as loader:
        assert next(loader).step == 0
        pid = own_pid(daemon.runtime_dir)
    assert not is_running(pid)
    assert "ECHOD_DIR" not in os.environ
    assert not os.path.exists(daemon.runtime_dir)


def test_a_private_daemon_that_cannot_start_says_why():
    with pytest.raises(echod.Error, match="--memory: want a size"):
        echod.Daemon(memory="lots")


def test_a_private_daemon_ends_with_a_killed_owner(tmp_path):
    script = "import echod, sys\ndaemon = echod.Daemon(runtime_dir=sys.argv[1])\nprint()\ninput()"
    command, pipe = [sys.executable, "-uc", script, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as owner:
        owner.stdout.readline()
        pid = own_pid(tmp_path)
        owner.kill()
    wait_until(lambda: not is_running(pid))


@pytest.fixture
def own_folder(tmp_path):
    if os.path.exists("/run/echod/data.sock"):
        pytest.skip("loaders would find this machine's service")
    yield tmp_path / "echod"
    os.kill(own_pid(tmp_path / "echod"), signal.SIGTERM)


def test_racing_ranks_start_and_share_one_daemon(train, own_folder):
    script = (
        "import echod, sys\n"
        f"loader = echod.Loader(**{train!r}, job='j', world_size=4, rank=int(sys.argv[1]))\n"
        "print(next(loader).step)\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    ranks = [subprocess.Popen([sys.executable, "-uc", script, str(r)], **pipes) for r in range(4)]
    assert [rank.stdout.readline() for rank in ranks] == [b"0\n"] * 4
    assert echod._api.request(str(own_folder), "GET", "/v1/status")["trainers"] == 4
    for rank in ranks:
        rank.communicate(b"\n")


def test_a_loader_starts_its_daemon_again(train, own_folder):
    with echod.Loader(**train, echo=2) as loader:
        state, wanted = loader.state_dict(), digests(loader, 40)
        loader.load_state_dict(state)
        os.kill(own_pid(own_folder), signal.SIGKILL)
        assert digests(loader, 40) == wanted


def test_a_name_alone_starts_nothing(tmp_path):
    with pytest.raises(echod.Error, match="no daemon is running"):
        echod.Loader("train", runtime_dir=tmp_path)


def test_it_exits_when_idle_but_not_under_a_trainer(train, tmp_path):
    """On a busy machine the daemon may be gone before the trainer comes. Then it gets longer."""
    for seconds in (1, 4, 16, 64):
        command = [BUILD / "echod", "--runtime-dir", tmp_path, "--idle-exit", str(seconds)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            assert any(" ready in " in line for line in daemon.stderr)
            try:
                loader = echod.Loader(**train, runtime_dir=tmp_path)
            except echod.Error:
                assert daemon.wait() == 0
                continue
            with loader, pytest.raises(subprocess.TimeoutExpired):
                daemon.wait(seconds + 1)
            assert daemon.wait() == 0
            return
    pytest.fail("no trainer could attach")
