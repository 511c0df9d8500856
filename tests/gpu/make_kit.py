"""Gathers the GPU checks into one folder, for a machine with no compiler and no packages."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, encode, picture

HERE = Path(__file__).parent
MOST_BYTES = 60 * 10**6
PHOTOS = 300  # of ImageNet's usual size


def main():
    kit = Path(sys.argv[1])
    shutil.rmtree(kit, ignore_errors=True)
    package, caches = HERE.parents[1] / "client/python/echod", shutil.ignore_patterns("__pycache__")
    shutil.copytree(package, kit / "python/echod", ignore=caches)
    for name in ("run", "check_torch.py", "idle_time.py"):
        shutil.copy(HERE / name, kit)
    for folder in ("lib", "daemon-lib"):
        (kit / folder).mkdir()
    built = {
        "echod": "echod",
        "tests/gpu/.libs/cuda_client": "cuda_client",
        ".libs/libechod.so.1": "lib/libechod.so.1",
        ".libs/libechod-cuda.so.1": "lib/libechod-cuda.so.1",
    }
    for source, target in built.items():
        subprocess.run(["strip", "--strip-debug", "-o", kit / target, BUILD / source], check=True)
    needed = subprocess.run(["ldd", BUILD / "echod"], capture_output=True, text=True, check=True)
    for path in re.findall(r"\s(/\S+) \(", needed.stdout):
        shutil.copy(path, kit / "daemon-lib")

    for i in range(PHOTOS):
        path = kit / f"photos/{i % 10}/{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(picture(i, (500, 375)), quality=85))
    streams = {
        name: {"source": "photos", "augment": "imagenet", "batch_size": size}
        for name, size in (("train", 16), ("bench", 256))
    }
    (kit / "config.json").write_text(json.dumps({"streams": streams}))

    size = sum(path.stat().st_size for path in kit.rglob("*"))
    if size > MOST_BYTES:
        sys.exit(f"{kit} has {size / 1e6:.0f} MB, but must stay under {MOST_BYTES / 1e6:.0f}")
    print(f"{kit} has {size / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
