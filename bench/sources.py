"""Token batches against a NumPy loop like nanoGPT's, and indexing against Python's tarfile."""

import statistics
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import echod.torch
from common import Targets, undisturbed
from harness import Daemon

TOKENS, LENGTH, ROUNDS = 200_000_000, 1024, 7
SAMPLES, SHARDS = 1_000_000, 100


def memmap_batches(path, batch_size):
    """As nanoGPT does it, which maps the file anew for each batch to keep its memory flat."""
    while True:
        tokens = np.memmap(path, np.uint16, "r")
        starts = torch.randint(len(tokens) - LENGTH, (batch_size,)).tolist()
        rows = [[tokens[i + k : i + k + LENGTH].astype(np.int64) for i in starts] for k in (0, 1)]
        yield [torch.stack([torch.from_numpy(row) for row in field]) for field in rows]


def batches_a_second(batches):
    for _ in range(20):
        next(batches)
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < 1:
        next(batches)
        count += 1
    return count / spent


def tokens(folder, targets):
    path = Path(folder, "tokens.bin")
    np.random.default_rng(0).integers(0, 50_000, TOKENS, np.uint16).tofile(path)
    torch.set_num_threads(1)
    for batch_size in (12, 64):
        with Daemon() as daemon:
            settings = {"dtype": "uint16", "sequence_length": LENGTH, "batch_size": batch_size}
            daemon.put("s", source=str(path), **settings)
            both = (
                echod.torch.Loader("s", runtime_dir=daemon.folder),
                memmap_batches(path, batch_size),
            )
            rates = [[undisturbed(batches_a_second, each) for each in both] for _ in range(ROUNDS)]
        ours, peer = map(statistics.median, zip(*rates))
        ratio = statistics.median(a / b for a, b in rates)
        text = f"batches of {batch_size} x {LENGTH} tokens: {ours:.0f} a second against {peer:.0f}"
        targets.report(ratio >= 3, f"{text}, {ratio:.1f} times (target 3)")


def write_tiny_shards(folder, samples, shards, members):
    """Far quicker than tarfile, since all shards may have the same keys."""
    blocks = []
    for i in range(samples // shards):
        for extension, data in members.items():
            info = tarfile.TarInfo(f"{i:08}.{extension}")
            info.size = len(data)
            blocks += [info.tobuf(tarfile.USTAR_FORMAT), data, bytes(-len(data) % 512)]
    content = b"".join(blocks) + bytes(1024)
    for shard in range(shards):
        Path(folder, f"{shard:05}.tar").write_bytes(content)
    return f"{folder}/{{00000..{shards - 1:05}}}.tar"


def index(folder, targets):
    source = write_tiny_shards(folder, SAMPLES, SHARDS, {"txt": bytes(300), "cls": b"1"})
    with Daemon() as daemon:
        start = time.perf_counter()
        assert daemon.put("s", source=source)["info"]["samples"] == SAMPLES
        ours = time.perf_counter() - start
    start, members = time.perf_counter(), 0
    for path in Path(folder).glob("*.tar"):
        with tarfile.open(path) as tar:
            members += sum(1 for _ in tar)
    peer = time.perf_counter() - start
    text = f"indexing {members // 2} samples: {ours:.2f} s against {peer:.1f} s"
    targets.report(peer >= 10 * ours, f"{text}, {peer / ours:.0f} times (target 10)")


def main():
    targets = Targets()
    for part in (tokens, index):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder:
                part(folder, targets)
    targets.exit()


if __name__ == "__main__":
    main()
