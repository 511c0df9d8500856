"""Compares echod.torch.DataLoader with torch's, each at its best number of workers.

DATA is a folder of JPEG files, and --videos one of video files. Each measurement runs in a process
of its own, so that its memory can be told: the proportional set sizes of the trainer, its workers
and its daemon, with shared memory counted once, whether or not it is mapped.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import os
import re
import sys
import tempfile
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms

from common import Targets, describe, find_photos
from echod.torch import DataLoader
from harness import Daemon

sys.path.insert(0, str(Path(__file__).parents[1] / "client/examples"))

CORES = len(os.sched_getaffinity(0))
USUAL = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
)


class Photos(data.Dataset):
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return USUAL(Image.open(self.paths[index]).convert("RGB")), index


class Arrays(data.Dataset):
    """The shape of CIFAR-10."""

    def __init__(self):
        self.images = np.random.default_rng(0).integers(0, 256, (50_000, 32, 32, 3), np.uint8)
        self.labels = [index % 10 for index in range(len(self.images))]

    def __len__(self):
        return len(self.images)

    def __getitem__(self, index):
        return self.images[index], self.labels[index]


class Then(data.Dataset):
    """torch's loader has no per_use, so that runs in __getitem__."""

    def __init__(self, dataset, function):
        self.dataset, self.function = dataset, function

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.function(self.dataset[index])


def kilobytes(path, name):
    with contextlib.suppress(OSError, IndexError):
        return int(re.findall(rf"^{name}:\s*(\d+)", Path(path).read_text(), re.MULTILINE)[0])
    return 0


def memory_bytes(daemon_pid, shared_before):
    pids = [os.getpid(), *(child.pid for child in multiprocessing.active_children()), daemon_pid]
    rollups = [f"/proc/{pid}/smaps_rollup" for pid in pids if pid]
    private = sum(kilobytes(path, "Pss") - kilobytes(path, "Pss_Shmem") for path in rollups)
    return 1024 * (private + kilobytes("/proc/meminfo", "Shmem") - shared_before)


def endlessly(loader):
    return itertools.chain.from_iterable(itertools.repeat(loader))


def measure(make, ours, workers, warm_steps, seconds, results):
    """Sends samples a second, and the most memory seen while the loop went on afterwards."""
    shared_before = kilobytes("/proc/meminfo", "Shmem")
    with Daemon() if ours else contextlib.nullcontext() as daemon:
        arguments = {"shuffle": True, "num_workers": workers, "persistent_workers": workers > 0}
        loader = make(ours, **arguments, **({"runtime_dir": daemon.folder} if ours else {}))
        batches = endlessly(loader)
        for _ in itertools.islice(batches, warm_steps):
            pass
        samples, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            samples += len(next(batches)[1])
        peak = 0
        for _ in itertools.islice(batches, 6):
            peak = max(peak, memory_bytes(ours and daemon.process.pid, shared_before))
        del batches, loader
    results.send((samples / elapsed, peak))


def compare(name, make, given, warm_steps=(4, 4), longer=1):
    """Returns the two ratios. The contenders take turns, and each one's best rate counts."""
    found = {False: {}, True: {}}
    for _, workers, ours in itertools.product(range(given.rounds), given.workers, found):
        theirs, mine = multiprocessing.Pipe(False)
        arguments = (make, ours, workers, warm_steps[ours], given.seconds * longer, mine)
        process = multiprocessing.get_context("fork").Process(target=measure, args=arguments)
        with mine:
            process.start()
        found[ours][workers] = max(theirs.recv(), found[ours].get(workers, (0, 0)))
        process.join()
    for ours, results in found.items():
        cells = (f"{w} workers {r:,.0f}/s, {m / 2**20:,.0f} MiB" for w, (r, m) in results.items())
        print(f"       {name}, {'echod' if ours else 'torch'}: {'; '.join(cells)}", flush=True)
    theirs, ours = (max(results.values()) for results in found.values())
    return ours[0] / theirs[0], ours[1] / theirs[1]


def loader_of(dataset, batch_size):
    return lambda ours, **more: (DataLoader if ours else data.DataLoader)(
        dataset, batch_size, **more
    )


def bench_folder(targets, given, photos):
    with tempfile.TemporaryDirectory() as root:
        for number, photo in enumerate(photos):
            Path(root, str(number % 10)).mkdir(exist_ok=True)
            Path(root, str(number % 10), f"{number}.jpg").symlink_to(photo.resolve())
        speed, _ = compare("ImageFolder", loader_of(datasets.ImageFolder(root, USUAL), 32), given)
    targets.report(speed >= 4, f"ImageFolder: {speed:.2f} times torch's images a second (4)")


def report_unknown(targets, name, speed, memory):
    targets.report(speed >= 0.95, f"{name}: {speed:.2f} times torch's samples a second (0.95)")
    targets.report(memory <= 1.2, f"{name}: {memory:.2f} times torch's memory (1.2)")


def bench_heavy(targets, given, photos):
    make = loader_of(Photos(photos * 4), 16)
    report_unknown(targets, "heavy samples", *compare("heavy samples", make, given))


def bench_tiny(targets, given, photos):
    make = loader_of(Arrays(), 128)
    report_unknown(targets, "tiny samples", *compare("tiny samples", make, given, (50, 50)))


def bench_video(targets, given, photos):
    import video

    if not given.videos:
        sys.exit("the video benchmark needs BENCH_FLAGS='--videos FOLDER'")
    clips = video.Clips(given.videos, 1000)

    def make(ours, **more):
        if ours:
            return DataLoader(clips, 4, echo=4, per_use=video.crop, **more)
        return data.DataLoader(Then(clips, video.crop), 4, **more)

    # The buffer has filled after 64 steps.
    speed, _ = compare("video", make, given, (4, 70), 2)
    targets.report(speed >= 3, f"video at factor 4: {speed:.2f} times torch's clips a second (3)")


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Slow(data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 100_000

    def __getitem__(self, index):
        spin(self.seconds)
        return torch.full((3, 64, 64), index % 256, dtype=torch.uint8), index


def train(batches, step_seconds, seconds):
    """Sleeps in place of a GPU's step. Returns the share of the time that it did."""
    busy, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        next(batches)
        before = time.perf_counter()
        time.sleep(step_seconds)
        busy += time.perf_counter() - before
    return busy / elapsed


def bench_auto(targets, given, photos):
    step, size = 0.02, 16
    dataset = Slow(3 * step * CORES / size)
    flip = lambda sample: (sample[0].flip(2), sample[1])  # noqa: E731
    with Daemon() as daemon:
        own = {"echo": "auto", "per_use": flip, "name": "slow", "runtime_dir": daemon.folder}
        with DataLoader(dataset, size, True, num_workers=CORES, **own) as loader:
            batches = iter(loader)
            train(batches, step, 10)
            busy, stats = train(batches, step, 5), loader.stats()
            text = f"R {stats['ratio']}, factor {stats['factor']}, stall {stats['stall']}"
            targets.report(busy >= 0.9, f"auto: the trainer is {busy:.1%} busy (90%); {text}")
            retune = ("POST", "/v1/streams/slow/echo", {"factor": 1})
            threading.Thread(target=daemon.call, args=retune).start()
            train(batches, step, 7)
            busy = train(batches, step, 2)
            targets.report(busy < 0.4, f"after curl has set factor 1, it is {busy:.1%} busy")


SUITES = {
    "folder": bench_folder,
    "heavy": bench_heavy,
    "tiny": bench_tiny,
    "video": bench_video,
    "auto": bench_auto,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--videos", type=Path)
    parser.add_argument("--only", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument("--workers", nargs="+", type=int, default=sorted({0, 1, CORES, CORES + 1}))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    photos, targets = find_photos(given.data), Targets()
    with Daemon() as daemon:
        describe(daemon, photos)
    for name in given.only:
        SUITES[name](targets, given, photos)
    targets.exit()


if __name__ == "__main__":
    main()
