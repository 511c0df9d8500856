"""The time and memory until the first batch, from a trillion tokens in 10,000 files.

The files are sparse, and Megatron's are hard links to one pair, so the figures leave out the disk.
"""

import os
import struct
import tempfile
import time
from pathlib import Path

import numpy as np

from common import Targets, peak_resident_bytes
from harness import Daemon

FILES, TOKENS, DOCUMENT_TOKENS = 10_000, 100_000_000, 1000


def write_bare(folder):
    for i in range(FILES):
        with open(folder / f"{i:05}.bin", "wb") as file:
            file.truncate(2 * TOKENS)


def write_megatron(folder):
    count = TOKENS // DOCUMENT_TOKENS
    cuts = np.random.default_rng(0).choice(TOKENS - 1, count - 1, replace=False) + 1
    starts = np.sort(np.append(cuts, 0))
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    lists = [np.diff(starts, append=TOKENS).astype("i4"), 2 * starts, np.arange(count + 1)]
    with open(folder / "00000.idx", "wb") as index, open(folder / "00000.bin", "wb") as data:
        index.writelines([header, *lists])
        data.truncate(2 * TOKENS)
    for i in range(1, FILES):
        for ending in ("bin", "idx"):
            os.link(folder / f"00000.{ending}", folder / f"{i:05}.{ending}")


def measure(targets, name, write, **settings):
    with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
        write(Path(folder))
        start = time.perf_counter()
        loader = daemon.loader(
            source=f"{folder}/*.bin", sequence_length=4096, batch_size=8, **settings
        )
        next(loader)
        first = time.perf_counter() - start
        start, batches = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < 2:
            next(loader)
            batches += 1
        megabytes = peak_resident_bytes(daemon) / 1e6
    text = f"{name}: first batch in {first:.2f} s (target 5), {megabytes:.0f} MB (target 200)"
    targets.report(first <= 5 and megabytes <= 200, f"{text}, then {batches / spent:.0f} a second")


def main():
    targets = Targets()
    measure(targets, "bare files", write_bare, dtype="uint16")
    measure(targets, "Megatron's, with documents", write_megatron, documents=True)
    targets.exit()


if __name__ == "__main__":
    main()
