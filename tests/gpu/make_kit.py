"""Gathers the GPU checks into one folder, for a machine with no compiler and no packages."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from harness import BUILD, labelled, write_shard

HERE = Path(__file__).parent
OF_THE_SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread)\.so")


def main():
    kit = Path(sys.argv[1])
    shutil.rmtree(kit, ignore_errors=True)
    shutil.copytree(HERE.parents[1] / "client/python/echod", kit / "python/echod")
    for path in (HERE / "run", HERE / "check_torch.py", BUILD / "echod"):
        shutil.copy(path, kit)
    shutil.copy(BUILD / "tests/gpu/.libs/cuda_client", kit)
    for folder in ("lib", "daemon-lib"):
        (kit / folder).mkdir()
    for name in ("libechod.so.1", "libechod-cuda.so.1"):
        shutil.copy(BUILD / ".libs" / name, kit / "lib")
    needed = subprocess.run(["ldd", BUILD / "echod"], capture_output=True, text=True, check=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", needed.stdout):
        if not OF_THE_SYSTEM.match(name):
            shutil.copy(path, kit / "daemon-lib" / name)

    write_shard(kit / "data.tar", labelled(256, (320, 240)))
    streams = {"train": {"source": "data.tar", "augment": "imagenet"}}
    (kit / "config.json").write_text(json.dumps({"streams": streams}))


if __name__ == "__main__":
    main()
