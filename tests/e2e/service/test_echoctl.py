"""The commands of echoctl that talk to a daemon."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import harness
from formats import write_coco
from harness import BUILD
from watched import NAME, echoctl

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")


def test_echoctl_manages_streams(busy, small):
    assert "203 samples in 3 files" in echoctl(
        busy,
        "create",
        "s",
        small,
        "--batch-size",
        5,
        "--augment",
        '["flip", {"op": "resize", "size": [9, 9]}]',
    )
    echoctl(busy, "set", "s", "--factor", 3, "at=after_crop", "--read-limit", "1M")
    shown = json.loads(echoctl(busy, "show", "s", "--json"))
    assert (
        shown["batch_size"],
        shown["echo"]["factor"],
        shown["echo"]["at"],
        shown["read_limit"],
    ) == (5, 3, "after_crop", 2**20)
    assert f"{NAME}: from step" in echoctl(busy, "set", NAME, "--factor", 2)
    assert echoctl(busy, "status").splitlines()[-1].split()[:4] == ["s", "0", "3", "after_crop"]
    assert echoctl(busy, "top", "--count", 2, "--interval", 0.01).count("BOTTLENECK") == 2
    assert "the image is empty" in echoctl(busy, "show", NAME, "--stats")
    script = f". {Path(__file__).parents[3]}/ctl/completion.bash; "
    script += "COMP_WORDS=(echoctl show a); COMP_CWORD=2; "
    script += f'ECHOD_DIR={busy.folder} _echoctl {BUILD}/echoctl; echo "${{COMPREPLY[@]}}"'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.endswith(
        "\\$\\(x\\)\n"
    )
    echoctl(busy, "delete", "s")
    assert "no stream is named" in echoctl(busy, "show", "s", status=1)
    assert "from 1 to 64" in echoctl(busy, "set", NAME, "--factor", 0, status=2)
    assert "no such command" in echoctl(busy, "stats", status=2)
    assert "no daemon is running" in harness.echoctl(
        "status", "--runtime-dir", busy.folder / "no", status=1
    )


def test_the_preview_shows_what_trainers_get(daemon, tmp_path):
    path, _ = write_coco(tmp_path)
    daemon.put("s", source=str(path), augment="ssd", batch_size=24, echo=3)
    shown = daemon.call("GET", "/v1/streams/s/preview")["samples"]
    echoctl(daemon, "preview", "s", "--output", tmp_path / "sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape == (6 * 306 + 6, 3 * 306 + 6, 3)
    assert (sheet == (255, 213, 61)).all(2).any()
    batch = next(daemon.loader("s"))
    for sample in shown:
        wanted = batch["boxes"][batch.ids.tolist().index(sample["id"])]
        assert np.allclose(np.reshape(sample["uses"][0]["boxes"], (-1, 4)), wanted)


def test_probe_needs_no_daemon(small, tmp_path):
    arguments = (
        "probe",
        small,
        "--read-limit",
        "4M",
        "--batch-size",
        16,
        "--augment",
        "cifar",
        "--seconds",
        1,
    )
    report = json.loads(
        harness.echoctl(
            *arguments, "--step-time", 0.004, "--json", env={"ECHOD_DIR": str(tmp_path)}
        )
    )
    # No sample is under 3,000 bytes in its shard, so the limit allows no more than this.
    assert 0 < report["samples_per_second"] < 4 * 2**20 / 3000
    batch_seconds = pytest.approx(16 / report["samples_per_second"], 0.05)
    assert report["batch_milliseconds"] / 1000 == batch_seconds
    assert report["ratio"] * 0.004 == batch_seconds
    gains = [row["gain"] for row in report["predicted"]]
    assert gains == sorted(gains)
    assert gains[0] == 1 < gains[1] <= 2
