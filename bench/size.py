"""13 million samples in 10,000 shards against a tenth of that, with 1,024 descriptors allowed.

The shards are hard links to one file, so the figures leave out the disk.
"""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import Targets, peak_resident_bytes, undisturbed
from harness import Daemon, labelled, take, write_shard

SHARD_SAMPLES, TRAINERS = 1300, 64


def first_batch(stack, folder, shards, descriptors):
    limited = ["prlimit", f"--nofile={descriptors}"]
    start = time.perf_counter()
    daemon = stack.enter_context(Daemon("--state-dir", folder / f"state-{shards}", wrapper=limited))
    loader = daemon.loader(
        "s", source=f"{folder}/{{0..{shards - 1}}}.tar", augment="cifar", batch_size=256
    )
    next(stack.enter_context(loader))
    return daemon, loader, time.perf_counter() - start


def rate(loader):
    take(loader, 4)
    start, rows = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < 1:
        rows += len(next(loader).ids)
    time.sleep(0.1)
    return rows / spent


def distinct_share(daemon):
    def ids_of(rank):
        loaders.append(loader := daemon.loader("s", rank=rank, world_size=TRAINERS, job="many"))
        return [i for batch in take(loader, 10) for i in batch.ids.tolist()]

    loaders = []
    with ThreadPoolExecutor(TRAINERS) as pool:
        ids = [i for part in pool.map(ids_of, range(TRAINERS)) for i in part]
    return len(set(ids)) / len(ids), daemon.call("GET", "/v1/status")["trainers"] - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--descriptors", type=int, default=1024)
    descriptors = parser.parse_args().descriptors
    targets = Targets()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        folder = Path(folder)
        write_shard(folder / "0.tar", labelled(SHARD_SAMPLES, (32, 32)))
        for i in range(1, 10_000):
            os.link(folder / "0.tar", folder / f"{i}.tar")
        with contextlib.ExitStack() as first:
            small, large = (
                first_batch(first, folder, shards, descriptors) for shards in (1000, 10_000)
            )
            text = f"the first batch after {small[2]:.2f} and {large[2]:.2f} s"
            targets.report(large[2] <= 11 * small[2], text)  # a tenth is for noise
            peaks = [peak_resident_bytes(each[0]) / 1e6 for each in (small, large)]
            targets.report(
                peaks[1] <= 10 * peaks[0], "a peak of {:.0f} and {:.0f} MB".format(*peaks)
            )
            rounds = [[undisturbed(rate, each[1]) for each in (small, large)] for _ in range(21)]
        ratio, middle = (
            statistics.median(b / a for a, b in rounds),
            statistics.median(b for _, b in rounds),
        )
        targets.report(
            ratio >= 0.9, f"{middle:.0f} samples/s, {ratio:.2f} times the rate at a tenth"
        )
        daemon, _, seconds = first_batch(stack, folder, 10_000, descriptors)
        targets.report(seconds < 2, f"a batch {seconds:.2f} s after a restart (target 2)")
        share, attached = distinct_share(daemon)
        targets.report(
            (share, attached) == (1, TRAINERS),
            f"{attached} trainers at once; {share:.0%} of their samples differ",
        )
    targets.exit()


if __name__ == "__main__":
    main()
