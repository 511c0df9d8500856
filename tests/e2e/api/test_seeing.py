"""Metrics, the API's description, the dashboard and echoctl."""

import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.support.select import Select

import harness
from formats import write_coco
from harness import BUILD, CROP_AND_FLIP, Daemon, labelled, take, tool, wait_until, write_shard

HTML = '<img src=x onerror="alert(1)"><b>'
NAME = 'a"b\\c <i>$(x)'
pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")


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


def test_metrics(busy):
    text = fetch(busy, "/metrics")
    assert 'echod_stream_delivered_samples_total{stream="a\\"b\\\\c <i>$(x)"} 80\n' in text
    assert "echod_trainers 1\n" in text
    checked = subprocess.run(
        [tool("promtool"), "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert checked.returncode == 0, checked.stderr


def test_the_description_covers_real_replies(busy):
    described = json.loads(fetch(busy, "/openapi.json"))
    busy.trainer.retune(2)
    for path, methods in described["paths"].items():
        content = methods.get("get", {"responses": {"200": {"content": {}}}})["responses"]["200"][
            "content"
        ]
        if "application/json" in content:
            reply = json.loads(fetch(busy, path.format(name=urllib.parse.quote(NAME))))
            jsonschema.validate(reply, {**content["application/json"]["schema"], **described})


@pytest.mark.client_side
def test_schemathesis(busy, tmp_path):
    """Over TCP, where the allow list keeps made-up sources within the test's own folder."""
    busy.put("train", source=str(tmp_path / "a.tar"), batch_size=4, augment=CROP_AND_FLIP)
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "--config-file",
        Path(__file__).with_name("schemathesis.toml"),
    ]
    command += ["run", busy.url + "/openapi.json", "-H", f"Authorization: Bearer {busy.token}"]
    command += [
        "--max-examples",
        "15",
        "--seed",
        "1",
        "--phases",
        "examples,fuzzing",
        "--suppress-health-check",
        "all",
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.fixture
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
    ):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield driver


@pytest.mark.client_side
def test_the_dashboard(busy, browser):
    def text(name):
        return browser.find_element("id", name).text

    browser.get(busy.url)
    wait_until(lambda: "Sign in" in text("login"))
    browser.get_log("browser")
    browser.get(echoctl(busy, "dashboard").strip())
    wait_until(lambda: HTML in text("preview") and HTML in text("errors"))
    assert "token" not in browser.current_url
    assert text("name") == NAME
    assert NAME in text("trainers")
    assert not browser.find_elements("css selector", "main img, main i")
    assert len(browser.find_elements("css selector", "#preview image")) >= 10

    factor = browser.find_element("id", "factor")
    for typed, answer in [("99", "from 1 to 64"), ("2.5", "From step")]:
        factor.click()
        factor.clear()
        factor.send_keys(typed)
        Select(browser.find_element("id", "at")).select_by_visible_text("after_augment")
        browser.find_element("css selector", "#retune button").click()
        wait_until(lambda answer=answer: answer in text("retuned"))
    assert [(r["factor"], r["at"]) for r in busy.trainer.retunes()] == [(2.5, "after_augment")]
    wait_until(lambda: "2.5" in text("pipeline"))
    assert not [entry for entry in browser.get_log("browser") if entry["source"] != "network"]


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
            *arguments, "--step-time", 0.001, "--json", env={"ECHOD_DIR": str(tmp_path)}
        )
    )
    assert report["ratio"] == pytest.approx(report["batch_milliseconds"], 0.01)
    assert 0 < report["samples_per_second"] < 4 * 2**20 / 3000
    gains = [row["gain"] for row in report["predicted"]]
    assert gains == sorted(gains)
    assert gains[0] == 1 < gains[1] <= 2
