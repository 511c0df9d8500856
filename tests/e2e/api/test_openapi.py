"""The API's description, against real replies."""

import json
import subprocess
import sys
import urllib.parse
from pathlib import Path

import jsonschema
import pytest

from harness import CROP_AND_FLIP
from watched import NAME, fetch

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")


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
