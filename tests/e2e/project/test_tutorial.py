"""Runs the tutorial's commands in one shell as a reader would, and the README's example."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import echod
from harness import BUILD

pytestmark = pytest.mark.client_side

ROOT = Path(__file__).resolve().parents[3]
INSTALL, *LESSONS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
EPOCH = r"epoch (\d+): \S+ s, (\d+) fresh samples, loss (\S+), accuracy (\d+)%"


def follow(blocks, folder, runtime, env):
    """Returns what each block printed."""
    script = "\n".join(["set -euo pipefail", "echo @@@\n".join(blocks)])
    env = {**env, "XDG_RUNTIME_DIR": str(runtime), "TMPDIR": str(runtime)}
    env.pop("ECHOD_DIR", None)
    try:
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=env, capture_output=True, text=True
        )
    finally:
        if (runtime / "echod/api.sock").exists():
            status = echod._api.request(str(runtime / "echod"), "GET", "/v1/status")
            os.kill(status["pid"], signal.SIGTERM)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.split("@@@\n")


def check_lessons(printed):
    """What the text says of the output, as far as that doesn't depend on the machine's speed."""
    _, plain, slowed, echoed, automatic, resumed, _ = (re.findall(EPOCH, each) for each in printed)
    assert re.search(r"samples +2700", printed[0])
    assert [fresh for _, fresh, _, _ in plain] == ["2688"] * 3
    assert slowed == plain[:2]
    assert int(echoed[-1][1]) == pytest.approx(2688 / 3, rel=0.1)
    assert min(int(run[-1][3]) for run in (plain, echoed, automatic)) >= 90
    assert re.search(r"^shapes +\d", printed[4], re.M)
    assert resumed == echoed
    assert re.findall(r"factor (\d): 150 steps", printed[6]) == ["1", "3"]
    assert "redoes pick_frames" in printed[6]


@pytest.mark.timeout(600)
def test_the_tutorial_does_what_it_says(tmp_path):
    path = os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]])
    check_lessons(follow(LESSONS, tmp_path, tmp_path, {**os.environ, "PATH": path}))


def test_the_readmes_first_example(daemon, monkeypatch):
    """tests/check-install runs the second, which needs no PyTorch."""
    monkeypatch.setenv("ECHOD_DIR", str(daemon.folder))
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[0]
    seen = []
    names = {"dataset": range(128), "augment": lambda sample: -sample, "train_step": seen.extend}
    exec(example.replace("range(90)", "range(1)").replace("workers=8", "workers=1"), names)
    names["loader"].close()
    assert sorted(map(int, seen)) == list(range(-127, 1))


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_the_tutorial_works_in_a_fresh_clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    ours = ("ECHOD_", "PYTHON", "MAKE")
    env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    env["PATH"] = os.defpath + ":/usr/local/bin"
    check_lessons(follow([INSTALL, *LESSONS], tmp_path / "clone", tmp_path, env)[1:])
