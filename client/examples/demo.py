"""Shows echoing at work: a slowed source, a real trainer, and one curl command in mid-run."""

from __future__ import annotations

import argparse
import gzip
import io
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
SHARD_SAMPLES, TEST_SAMPLES, BATCH_SIZE = 10_000, 2_000, 64
SLOW_STEPS_A_SECOND, FACTOR = 4, 5
SECONDS, REPORTS_BEFORE_RETUNE = 42, 6


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def pack_fashion_mnist(split: str, count: int, folder: Path) -> str:
    def read(kind: str, header_bytes: int) -> Any:
        data = gzip.decompress((FASHION_MNIST / f"{split}-{kind}-ubyte.gz").read_bytes())
        return np.frombuffer(data, np.uint8, offset=header_bytes)

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    for first in range(0, count, SHARD_SAMPLES):
        with tarfile.open(folder / f"{split}-{first // SHARD_SAMPLES:02}.tar", "w") as shard:
            for index in range(first, min(first + SHARD_SAMPLES, count)):
                jpeg = io.BytesIO()
                Image.fromarray(images[index]).save(jpeg, "JPEG", quality=90)
                for extension, data in (("jpg", jpeg.getvalue()), ("cls", b"%d" % labels[index])):
                    member = tarfile.TarInfo(f"{index:05}.{extension}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
    return f"{folder}/{split}-*.tar"


def choose_streams(own_data: Path | None, folder: Path) -> dict[str, dict[str, Any]]:
    if own_data:
        crop = {"op": "random_resized_crop", "size": 24, "scale": [0.6, 1]}
        return {"train": {"source": str(own_data.resolve()), "augment": [crop, {"op": "flip"}]}}
    if not FASHION_MNIST.exists():
        sys.exit(f"{FASHION_MNIST} is missing: install dataset-fashion-mnist, or name a folder")
    say("Packing Fashion-MNIST into JPEG shards")
    fields = {"image": {"as": "image", "channels": 1}, "label": {"as": "int"}}
    return {
        "train": {
            "source": pack_fashion_mnist("train", 30_000, folder),
            "fields": fields,
            "augment": [{"op": "random_crop", "size": 28, "padding": 1}, {"op": "flip"}],
        },
        "test": {
            "source": pack_fashion_mnist("t10k", TEST_SAMPLES, folder),
            "fields": fields,
            "mode": "eval",
        },
    }


def curl(folder: Path, path: str, *arguments: str, show: bool = False) -> Any:
    url = f"http://localhost/v1/streams/{path}"
    command = ["curl", "-sS", "--unix-socket", f"{folder}/api.sock", url, *arguments]
    if show:
        print(f"$ {shlex.join(command)}", flush=True)
    env = {**os.environ, "no_proxy": "localhost"}
    reply = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=env).stdout)
    if "error" in reply:
        sys.exit(reply["error"]["message"])
    return reply


def slow_down(folder: Path, info: dict[str, Any]) -> None:
    limit = SLOW_STEPS_A_SECOND * BATCH_SIZE * info["bytes"] // info["samples"]
    say(f"Slowing the source on purpose, to {limit:,} bytes a second, like a busy file server")
    curl(folder, "train", "-X", "PATCH", "-d", json.dumps({"read_limit": limit}), show=True)


def train(build: Path, folder: Path, evaluate: bool) -> None:
    judged_on = "the test set" if evaluate else "fresh samples"
    say(f"Training the C example for {SECONDS} seconds; accuracy is on {judged_on}")
    command = [f"{build}/client/examples/train", "train", str(SECONDS), *["test"] * evaluate]
    env = {**os.environ, "ECHOD_DIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env) as trainer:
        for reports, line in enumerate(trainer.stdout or ()):
            print(line, end="", flush=True)
            if reports == REPORTS_BEFORE_RETUNE:
                say(f"echod says: {curl(folder, 'train/stats')['advice']}")
                say(f"Using each sample {FACTOR} times, with the trainer still running")
                reply = curl(folder, "train/echo", "-d", json.dumps({"factor": FACTOR}), show=True)
                print(f"It takes effect at step {reply['jobs'][0]['step']}.\n", flush=True)
    if trainer.returncode:
        sys.exit("the trainer failed")
    stats = curl(folder, "train/stats")
    say(f"{stats['fresh']:,} samples were read, and {stats['delivered']:,} trained on")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="class folders of JPEGs, or tar shards")
    own_data = parser.parse_args().data
    build = Path(os.environ["ECHOD_BUILD"])
    with tempfile.TemporaryDirectory(prefix="echod-demo-") as name:
        folder = Path(name)
        streams = choose_streams(own_data, folder)
        say("Starting a private daemon")
        command = [f"{build}/echod", "--runtime-dir", name]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                for line in daemon.stderr or ():
                    print(line, end="")
                    if " ready in " in line:
                        break
                made = {
                    stream: curl(folder, stream, "-X", "PUT", "-d", json.dumps(settings))
                    for stream, settings in streams.items()
                }
                if "label" not in made["train"]["info"]["fields"]:
                    sys.exit(f"{own_data}: no labels; put each class's images in a subfolder")
                slow_down(folder, made["train"]["info"])
                train(build, folder, "test" in streams)
            finally:
                daemon.terminate()
                daemon.communicate()


if __name__ == "__main__":
    main()
