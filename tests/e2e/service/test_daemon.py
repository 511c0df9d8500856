"""The program: flags, the config file, idling and stopping."""

import json
import os
import re
import signal
import subprocess
import time

import pytest

import echod
from harness import BUILD, CROP_AND_FLIP, Daemon, labelled, take, wait_until, write_shard

pytestmark = pytest.mark.threaded


def fails(*flags, **env):
    command = [BUILD / "echod", *flags]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **env})
    assert result.returncode in (1, 2)
    assert "Sanitizer" not in result.stderr, result.stderr
    return result.stderr


def test_a_config_file_makes_streams_and_flags_override_it(tmp_path):
    write_shard(tmp_path / "a.tar", labelled(20))
    stream = {"source": "a.tar", "batch_size": 5, "augment": CROP_AND_FLIP}
    streams = {"train": {**stream, "echo": 2}, "val": {**stream, "mode": "eval"}}
    config = json.dumps({"threads": 3, "memory": "1G", "streams": streams}, indent=1)
    (tmp_path / "echod.json").write_text(config, encoding="utf-8-sig", newline="\r\n")
    with Daemon("--config", tmp_path / "echod.json", "--memory", "64M") as daemon:
        status = daemon.call("GET", "/v1/status")
        assert (status["threads"], status["memory"]["budget"]) == (3, 64 << 20)
        with daemon.loader("train") as train, daemon.loader("val") as val:
            assert any(batch.uses.any() for batch in train)
            assert sum(len(batch.ids) for batch in val) == 20


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"streams": {},\n}', r"line 2, .*remove the comma"),
        ("{\n// mine\n}", r"line 2, .*JSON has no comments"),
        ('{"stream": {}}', 'did you mean "streams"'),
        ('{"streams": {"a": {"source": "/x", "sed": 1}}}', r'streams\.a: sed: .*mean "seed"'),
    ],
)
def test_a_broken_config_file_is_named(tmp_path, config, message):
    (tmp_path / "echod.json").write_text(config)
    error = fails("--config", tmp_path / "echod.json", "--runtime-dir", tmp_path)
    assert re.search(f"{tmp_path}/echod.json: .*{message}", error)
    assert not (tmp_path / "api.sock").exists()


def test_bad_flags_and_variables_are_named(tmp_path):
    assert "--thread5: unknown option" in fails("--thread5")
    assert "--memory: want a size" in fails("--memory", "lots")
    assert "--threads: needs a value" in fails("--threads")
    assert "absent.json: cannot read the config" in fails("--config", tmp_path / "absent.json")
    assert "ECHOD_CPU=z80: want" in fails("--runtime-dir", tmp_path, ECHOD_CPU="z80")
    assert "ECHOD_IO=tape: want" in fails("--runtime-dir", tmp_path, ECHOD_IO="tape")


def test_a_second_daemon_leaves_the_first_alone(daemon):
    assert "another echod is running here" in fails("--runtime-dir", daemon.folder)
    assert daemon.curl("/healthz")[0] == 200


def test_defaults_follow_the_machine_and_only_the_owner_may_connect(daemon):
    status = daemon.call("GET", "/v1/status")
    assert 1 <= status["threads"] <= len(os.sched_getaffinity(0))
    assert status["memory"]["budget"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 4
    assert {path.stat().st_mode & 0o777 for path in daemon.folder.glob("*.sock")} == {0o600}
    with Daemon(wrapper=["taskset", "-c", str(min(os.sched_getaffinity(0)))]) as pinned:
        assert pinned.call("GET", "/v1/status")["threads"] == 1


def test_a_runtime_directory_may_be_deep(tmp_path, train):
    with Daemon(folder=tmp_path / ("deep/" * 30)) as daemon, daemon.loader(**train) as loader:
        assert next(loader).step == 0


def wake_ups(daemon):
    """Sanitizers have a thread of their own that ticks. It is the second, and has no name."""
    tasks = sorted(daemon.proc("task").iterdir(), key=lambda task: int(task.name))
    if "libtsan" in daemon.proc("maps").read_text():
        del tasks[1]
    return [re.findall(r"ctxt_switches:\s*(\d+)", (task / "status").read_text()) for task in tasks]


def test_an_idle_daemon_never_wakes_up(daemon, train):
    def sleeps_through_a_second():
        before = wake_ups(daemon)
        time.sleep(1)
        return wake_ups(daemon) == before

    with daemon.loader("s", **train, echo="auto") as loader:
        take(loader, 20)
        time.sleep(0.2)
        wait_until(sleeps_through_a_second, seconds=10)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_in_mid_run(daemon, train, how):
    with daemon.loader(**train, echo=4, reconnect=0) as loader:
        take(loader, 20)
        daemon.process.send_signal(how)
        with pytest.raises(echod.Error, match="the daemon has gone away"):
            take(loader, 100_000)
    assert daemon.process.wait() == 0
    assert not list(daemon.folder.glob("*.sock"))


def test_only_the_workers_are_nicer_than_the_daemon_was_started():
    def niceness(daemon):
        return sorted(
            (os.getpriority(os.PRIO_PROCESS, int(task.name)), (task / "comm").read_text().strip())
            for task in daemon.proc("task").iterdir()
        )

    own = os.getpriority(os.PRIO_PROCESS, 0)
    workers = [(min(own + 4, 19), "echod-work")] * 2
    with Daemon("--threads", "2") as daemon:
        wait_until(lambda: [each for each in niceness(daemon) if each in workers] == workers)
        assert {nice for nice, name in niceness(daemon) if name != "echod-work"} == {own}
