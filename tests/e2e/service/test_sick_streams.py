"""A source that hangs or is away holds up nobody who doesn't need it."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import echod
from harness import BUILD, Daemon, digests, echoctl, labelled, wait_until, write_shard

pytestmark = pytest.mark.threaded

LABELS = {"batch_size": 2, "fields": {"label": {"as": "int"}}}


class Gate:
    """A source that gives nothing while it is shut."""

    def __init__(self, folder):
        self.shard = write_shard(folder / "a.tar", labelled(8, (8, 8)))
        self._mark = folder / "shut"
        source = f"pipe:while test -e {self._mark}; do sleep 0.05; done; cat {self.shard}"
        self.settings = {"source": source, "epoch_steps": 4, **LABELS}

    def shut(self):
        self._mark.touch()

    def open(self):
        self._mark.unlink(missing_ok=True)


@pytest.fixture
def gate(tmp_path):
    yield (gate := Gate(tmp_path))
    gate.open()


def status_names(daemon, key):
    return [each["name"] for each in daemon.call("GET", "/v1/status")[key]]


def save_streams(tmp_path, gate):
    with Daemon("--state-dir", tmp_path / "state") as daemon:
        daemon.put("slow", **gate.settings, echo=2)
        daemon.put("local", source=gate.shard, **LABELS)
        return digests(daemon.loader("slow"), 3)


def test_a_saved_stream_that_hangs_delays_only_its_own_trainers(tmp_path, gate):
    wanted = save_streams(tmp_path, gate)
    gate.shut()
    with Daemon("--state-dir", tmp_path / "state") as daemon, ThreadPoolExecutor() as pool:
        assert len(digests(daemon.loader("local"), 3)) == 3
        assert status_names(daemon, "indexing") == ["slow"]
        by_name = pool.submit(lambda: digests(daemon.loader("slow"), 3))
        by_settings = pool.submit(lambda: digests(daemon.loader("slow", **gate.settings), 3))
        wait_until(lambda: len(status_names(daemon, "indexing")) == 2)
        gate.open()
        assert by_name.result() == by_settings.result() == wanted


@pytest.mark.parametrize("method", ["DELETE", "PUT"])
def test_a_saved_stream_that_hangs_can_be_deleted_or_replaced(tmp_path, gate, method):
    save_streams(tmp_path, gate)
    gate.shut()
    body = {"source": gate.shard, **LABELS} if method == "PUT" else None
    with Daemon("--state-dir", tmp_path / "state") as daemon:
        daemon.call(method, "/v1/streams/slow", body)
        assert status_names(daemon, "indexing") == []
    saved = json.loads((tmp_path / "state/streams.json").read_text())["streams"]
    assert [entry["settings"]["source"] for entry in saved.values()] == [gate.shard] * (
        2 if body else 1
    )


def test_a_creation_can_be_watched_and_cancelled(daemon, gate):
    gate.shut()
    with ThreadPoolExecutor() as pool:
        put = pool.submit(daemon.curl, "/v1/streams/s", "-X", "PUT", body=gate.settings)
        wait_until(lambda: status_names(daemon, "indexing") == ["s"])
        assert daemon.call("DELETE", "/v1/streams/s") == {"deleted": "s"}
        status, reply = put.result()
    assert (status, reply["error"]["code"]) == (409, "cancelled")
    assert daemon.curl("/v1/streams/s")[0] == 404


def test_a_creation_ends_with_its_client_and_so_does_its_command(daemon, gate):
    def commands():
        return [
            pid
            for children in daemon.proc("task").glob("*/children")
            for pid in children.read_text().split()
        ]

    gate.shut()
    command = ["curl", "-s", "--unix-socket", daemon.folder / "api.sock", "-X", "PUT"]
    command += ["-d", json.dumps(gate.settings), "http://localhost/v1/streams/s"]
    with subprocess.Popen(command) as client:
        wait_until(commands)
        client.kill()
    assert daemon.put("s", source=gate.shard, **LABELS)["info"]["samples"] == 8
    wait_until(lambda: not commands())


def test_a_configured_stream_that_fails_is_shown_and_tried_again(tmp_path, gate):
    config, later = tmp_path / "c.json", tmp_path / "later.tar"
    streams = {"away": {"source": str(later), **LABELS}, "here": {"source": gate.shard, **LABELS}}
    config.write_text(json.dumps({"streams": streams}))
    checked = subprocess.run([BUILD / "echod", "--config", config, "--check"], capture_output=True)
    assert (checked.returncode, b"streams.away: " in checked.stderr) == (1, True)
    with Daemon("--config", config) as daemon:
        wanted = digests(daemon.loader("here"), 3)
        with pytest.raises(echod.Error, match=r"tried again: .*later\.tar: No such file"):
            daemon.loader("away")
        shown = echoctl("status", env={"ECHOD_DIR": str(daemon.folder)})
        assert f"failed away: {later}: No such file" in shown
        Path(shutil.copy(gate.shard, tmp_path / "copy")).rename(later)
        wait_until(lambda: not status_names(daemon, "failed"))
        assert digests(daemon.loader("away"), 3) == wanted
