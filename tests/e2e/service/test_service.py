"""Saved streams, reloads, config files as people type them, and systemd's protocols."""

import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, CROP_AND_FLIP, Daemon, digests, wait_until


def names(daemon):
    return sorted(stream["name"] for stream in daemon.call("GET", "/v1/streams")["streams"])


def reload(daemon):
    before = daemon.log.count("reloaded")
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: daemon.log.count("reloaded") > before)


def test_streams_and_retunes_survive_a_crash(tmp_path, train):
    with Daemon("--state-dir", tmp_path) as first:
        fields = {"z": {"as": "int"}, "a": {"as": "image"}}
        for name in ("kept", "deleted"):
            first.put(name, **train, fields=fields, headers={"A": "b"})
        first.call("DELETE", "/v1/streams/deleted")
        first.call("POST", "/v1/streams/kept/echo", {"factor": 2.5, "at": "after_crop"})
        first.call("PATCH", "/v1/streams/kept", {"read_limit": "1G"})
        first.loader(**train).close()
        shown = first.call("GET", "/v1/streams/kept")
        wanted = digests(first.loader("kept"), 5)
        first.process.kill()
        first.process.wait()
    assert (tmp_path / "streams.json").stat().st_mode & 0o777 == 0o600
    with Daemon("--state-dir", tmp_path) as second:
        assert second.call("GET", "/v1/streams") == {"streams": [shown]}
        assert digests(second.loader("kept"), 5) == wanted


def test_nothing_saved_is_lost(tmp_path, small):
    data, saved = tmp_path / "data", tmp_path / "streams.json"
    shutil.copytree(Path(small).parent, data)
    with Daemon("--state-dir", tmp_path) as daemon:
        daemon.put("away", source=str(data), augment="cifar")
    data.rename(tmp_path / "unmounted")
    with Daemon("--state-dir", tmp_path) as daemon:
        daemon.put("other", source=small, augment="cifar")
        assert "the stream away can't be opened" in daemon.log
    (tmp_path / "unmounted").rename(data)
    with Daemon("--state-dir", tmp_path) as daemon:
        assert names(daemon) == ["away", "other"]
    text = saved.read_text()
    saved.write_text(text.replace('"version": 1', '"version": 2'))
    with pytest.raises(AssertionError, match="upgrade echod"):
        Daemon("--state-dir", tmp_path)
    saved.write_text(text[:99])
    with Daemon("--state-dir", tmp_path):
        assert [path.read_text() for path in tmp_path.glob("streams.json*")] == [text[:99]]


def test_a_change_that_cannot_be_saved_says_so(tmp_path, train):
    (tmp_path / "file").touch()
    with Daemon("--state-dir", tmp_path / "file") as daemon:
        assert "won't outlast a restart" in daemon.put("s", **train)["warning"]
        assert len(digests(daemon.loader("s"), 2)) == 2


def test_a_reload_disturbs_no_trainer_and_a_broken_one_changes_nothing(tmp_path, train):
    config = tmp_path / "c.json"
    config.write_text(json.dumps({"streams": {"a": train, "b": train, "c": train}}))
    with Daemon("--config", config) as daemon:
        wanted = digests(daemon.loader("a"), 30)
        loaders = [daemon.loader(name) for name in "ab"]
        got = digests(loaders[0], 10)
        daemon.put("api", **train)
        for broken in ("{", json.dumps({"streams": {"d": train, "e": {"source": "/nowhere"}}})):
            config.write_text(broken)
            reload(daemon)
            assert names(daemon) == ["a", "api", "b", "c"]
        assert daemon.log.count("the running config stays") == 2
        config.write_text(json.dumps({"streams": {"a": {**train, "read_limit": "1G"}, "d": train}}))
        reload(daemon)
        assert names(daemon) == ["a", "api", "b", "d"]
        assert daemon.call("GET", "/v1/streams/a")["read_limit"] == 2**30
        config.write_text(json.dumps({"streams": {"a": {**train, "seed": 5}}}))
        reload(daemon)
        assert "trainers are attached" in daemon.log
        assert got + digests(loaders[0], 20) == wanted == digests(loaders[1], 30)


def test_retunes_of_a_configured_stream_hold_until_its_settings_change(tmp_path, train):
    config = tmp_path / "c.json"
    for seed, factor in [(1, 1), (1, 3), (2, 1)]:
        config.write_text(json.dumps({"streams": {"a": {**train, "seed": seed}}}))
        with Daemon("--config", config, "--state-dir", tmp_path) as daemon:
            stream = daemon.call("GET", "/v1/streams/a")
            assert (stream["seed"], stream["echo"]["factor"], stream["shared"]) == (
                seed,
                factor,
                True,
            )
            daemon.call("POST", "/v1/streams/a/echo", {"factor": 3})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            '\ufeff{\r\n"threads": "4", "memory": "8GiB",\r\n'
            '"streams": {"a": {"source": "@", "mode": "EVAL"}}}',
            "fine",
        ),
        ('{"memory": "8g", "listen": 7420, "allow": "/data"}', "fine"),
        (
            '{\n// workers\n"threads": 4}',
            "line 2, column 1: string or '}' expected near '/' (JSON has no comments)",
        ),
        (
            '{"threads": 4,\n}',
            "line 2, column 1: string or '}' expected near '}' (remove the comma",
        ),
        ('{"lisen": "x"}', 'did you mean "listen"?'),
        ('{"listen": "localhost"}', "listen: want HOST:PORT"),
        ('{"allow": ["data"]}', "allow: want full paths"),
        ('{"streams": {"a": {"source": "@x"}}}', "streams.a: "),
    ],
)
def test_check(tmp_path, small, text, said):
    (tmp_path / "c.json").write_bytes(text.replace("@", small).encode())
    done = subprocess.run(
        [BUILD / "echod", "--check", "--config", tmp_path / "c.json"],
        capture_output=True,
        text=True,
    )
    assert said in done.stdout + done.stderr
    assert (done.returncode == 0) == (said == "fine")


def test_readiness_and_the_watchdog(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := f"\0echod-test-{tmp_path}")
        with Daemon(env={"NOTIFY_SOCKET": "@" + address[1:], "WATCHDOG_USEC": "300000"}) as daemon:
            heard = [manager.recv(99) for _ in range(5)]
            assert (heard.count(b"READY=1"), heard.count(b"WATCHDOG=1")) == (1, 4)
            daemon.stop()
            while manager.recv(99) != b"STOPPING=1":
                pass


def test_socket_activation_outlasts_the_daemon(tmp_path, small):
    sockets = [
        socket.socket(socket.AF_UNIX, kind) for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
    ]
    for listener, name in zip(sockets, ("api.sock", "data.sock")):
        listener.bind(str(tmp_path / name))
        listener.listen()
    fds = [listener.fileno() for listener in sockets]
    script = f'LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&{fds[0]} 4<&{fds[1]}'
    for _ in range(2):
        with Daemon(wrapper=["bash", "-c", script, "-"], folder=tmp_path, pass_fds=fds) as daemon:
            assert next(daemon.loader(source=small, augment=CROP_AND_FLIP)).step == 0
    for listener in sockets:
        listener.close()
