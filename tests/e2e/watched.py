"""A daemon with a trainer at work, for the tests of what shows it: metrics, dashboard, echoctl."""

import json
import urllib.request

import pytest

import harness
from harness import CROP_AND_FLIP, Daemon, labelled, take, write_shard

HTML = '<img src=x onerror="alert(1)"><b>'
NAME = 'a"b\\c <i>$(x)'


@pytest.fixture
def busy(tmp_path, monkeypatch):
    """A trainer on a stream whose name and keys look like code. One sample is bad."""
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    samples = [(HTML + key, members) for key, members in labelled(40)]
    samples[20][1]["jpg"] = b""
    (tmp_path / "c.json").write_text(
        json.dumps({"listen": "127.0.0.1:0", "allow": [str(tmp_path)]})
    )
    with Daemon("--config", tmp_path / "c.json") as daemon:
        shard = write_shard(tmp_path / "a.tar", samples)
        with daemon.loader(
            NAME, source=shard, batch_size=4, augment=CROP_AND_FLIP, job=NAME
        ) as daemon.trainer:
            take(daemon.trainer, 20)
            yield daemon


def fetch(daemon, path):
    request = urllib.request.Request(
        daemon.url + path, headers={"Authorization": f"Bearer {daemon.token}"}
    )
    with urllib.request.urlopen(request) as response:
        return response.read().decode()


def echoctl(daemon, *arguments, **options):
    return harness.echoctl(*arguments, "--runtime-dir", daemon.folder, **options)
