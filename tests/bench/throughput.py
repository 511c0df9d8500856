"""Images a second, delivered to this process: echod against PyTorch's DataLoader.

All contenders do a random resized crop to 224 and a flip, in batches of 64 uint8 images. They take
turns, so that a machine whose speed drifts treats them alike, and each figure is a median.
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
import warnings

import torch
from PIL import Image
from torchvision import transforms

from common import Targets, describe, find_photos, pack, undisturbed
from harness import Daemon

BATCH_SIZE, ROUNDS, SECONDS = 64, 9, 2.5
SETTLING_STEPS = 4 * 32


class Photos(torch.utils.data.Dataset):
    def __init__(self, paths):
        self.paths = paths
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
        self.transform = transforms.Compose([*steps, transforms.PILToTensor()])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(Image.open(self.paths[index]).convert("RGB")), 0


def torch_loader(photos, workers):
    """One endless epoch, so that it never waits for its workers to start over."""
    order = torch.utils.data.RandomSampler(photos, num_samples=10**9)
    return iter(
        torch.utils.data.DataLoader(Photos(photos), BATCH_SIZE, sampler=order, num_workers=workers)
    )


def rate(batches, workers):
    """What a loader made while it was idle doesn't count. Workers deliver in groups, so the clock
    starts and stops on a whole group."""
    group = max(workers, 1)
    for _ in range(max(3 * group, 8)):
        next(batches)
    start = time.perf_counter()
    for steps in itertools.count(1):
        next(batches)
        if steps % group == 0 and (spent := time.perf_counter() - start) >= SECONDS:
            break
    time.sleep(1)  # it goes on prefetching, which the next one shouldn't pay for
    return steps * BATCH_SIZE / spent


def main():
    photos = find_photos(sys.argv[1])
    cores = len(os.sched_getaffinity(0))
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.set_num_threads(1)
    counts = sorted({max(cores // 2, 1), cores, cores * 3 // 2, 2 * cores})
    peers = {f"DataLoader, {n} workers": (torch_loader(photos, n), n) for n in counts}

    with tempfile.TemporaryDirectory() as folder, Daemon() as daemon:
        describe(daemon, photos)
        settings = {"source": pack(photos, folder), "augment": "imagenet", "batch_size": BATCH_SIZE}
        # Two streams, as jobs on one would share their work.
        ours = {
            f"echod, factor {e}": (daemon.loader(f"e{e}", **settings, echo=e), 0) for e in (1, 4)
        }
        for _ in range(SETTLING_STEPS):
            next(ours["echod, factor 4"][0])
        rates = {name: [] for name in {**peers, **ours}}
        for _ in range(ROUNDS):
            for name, contender in {**peers, **ours}.items():
                rates[name].append(undisturbed(rate, *contender))
        stats = [loader.stats() for loader, _ in ours.values()]

    for name, values in rates.items():
        median = statistics.median(values)
        print(f"{name:24} {median:7.0f} images/s  ({min(values):.0f} to {max(values):.0f})")

    def ratio(a, b):
        return statistics.median(x / y for x, y in zip(rates[a], rates[b]))

    best = max(peers, key=lambda name: statistics.median(rates[name]))
    plain, echoed = ratio("echod, factor 1", best), ratio("echod, factor 4", "echod, factor 1")
    decodes = min(each["stages"]["decode"]["samples"] / each["fresh"] for each in stats)
    targets = Targets()
    targets.report(plain >= 2.0, f"factor 1 is {plain:.2f} times {best} (target 2.0)")
    targets.report(echoed >= 2.5, f"factor 4 is {echoed:.2f} times factor 1 (target 2.5)")
    targets.report(decodes >= 1, f"{decodes:.2f} decodes for each fresh sample (none is kept)")
    targets.exit()


if __name__ == "__main__":
    main()
