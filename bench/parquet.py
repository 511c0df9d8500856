"""Parquet against tar and against `datasets`, its memory at ten times the files, and echod's reader
against Arrow's. usage: parquet.py PHOTOS [speed] [memory] [library]
"""

import itertools
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from common import (
    Targets,
    cpu_seconds,
    describe,
    find_photos,
    pack,
    peak_resident_bytes,
    undisturbed,
)
from harness import Daemon, take

ROWS, FILES, BATCH_SIZE, ROUNDS = 2000, 4, 32, 7
AUGMENT = [{"op": "random_resized_crop", "size": 224}, {"op": "flip"}]


def write_with_datasets(photos, folder, files):
    import datasets

    datasets.disable_progress_bars()
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["a"]))
    images = [{"bytes": path.read_bytes(), "path": path.name} for path in photos]
    data = datasets.Dataset.from_dict({"image": images, "label": [0] * len(images)}, features)
    paths = [folder / f"train-{i}.parquet" for i in range(files)]
    for i, path in enumerate(paths):
        data.shard(files, i).to_parquet(path)
    return paths


def rewrite(paths, folder, **options):
    folder.mkdir()
    for path in paths:
        pq.write_table(pq.read_table(path), folder / path.name, **options)
    return folder


def images_a_second(batches, seconds=1.0):
    take(batches, 6)  # those that were made while the others ran
    start, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - start) < seconds:
        next(batches)
        count += BATCH_SIZE
    time.sleep(0.15 * seconds**2)  # for it to fill its queue, and rest
    return count / spent


def datasets_batches(paths, cache):
    """From its Arrow copy of the files, in one endless epoch."""
    import datasets
    import torch
    from torchvision import transforms

    torch.set_num_threads(1)
    crop = transforms.RandomResizedCrop(224)
    steps = transforms.Compose([crop, transforms.RandomHorizontalFlip(), transforms.PILToTensor()])
    data = datasets.Dataset.from_parquet(list(map(str, paths)), cache_dir=str(cache))
    data.set_transform(lambda b: {**b, "image": [steps(i.convert("RGB")) for i in b["image"]]})
    order = torch.utils.data.RandomSampler(data, num_samples=10**9)
    workers = len(os.sched_getaffinity(0))
    return iter(torch.utils.data.DataLoader(data, BATCH_SIZE, sampler=order, num_workers=workers))


def speed(photos, folder, targets):
    rows = list(itertools.islice(itertools.cycle(photos), ROWS))
    paths = write_with_datasets(rows, folder / "datasets", FILES)
    snappy = str(rewrite(paths, folder / "snappy", row_group_size=100))
    sources = {
        "tar": {"source": pack(rows, folder)},
        "Parquet by datasets": {"source": str(folder / "datasets")},
        "Snappy dictionary pages": {"source": snappy},
        "the same by row group": {"source": snappy, "order": "shards"},
    }
    peer = datasets_batches(paths, folder / "cache")
    with Daemon() as daemon:
        describe(daemon, photos)
        settings = {"augment": AUGMENT, "batch_size": BATCH_SIZE}
        loaders = {name: daemon.loader(**each, **settings) for name, each in sources.items()}
        rates = {name: [] for name in [*loaders, "datasets"]}
        for loader in loaders.values():
            take(loader, ROWS // BATCH_SIZE)
        first = {name: [] for name in list(sources)[:2]}
        for seed in range(1, ROUNDS + 1):
            for name, loader in loaders.items():
                rates[name].append(undisturbed(images_a_second, loader))
            rates["datasets"].append(undisturbed(images_a_second, peer, 2))
            # A new stream has learnt nothing about the photos yet.
            for name, each in first.items():
                with daemon.loader(**sources[name], **settings, seed=seed) as loader:
                    each.append(images_a_second(loader, 0.7))

    def ratio(rates, name, other):
        return statistics.median(a / b for a, b in zip(rates[name], rates[other]))

    for name, each in rates.items():
        text = f"{statistics.median(each):.0f} images a second, {ratio(rates, name, 'tar'):.2f}"
        print(f"       {name}: {text} times tar")
    first["datasets"] = rates["datasets"]
    for when, measured in (("first pass", first), ("later passes", rates)):
        ours = statistics.median(measured["Parquet by datasets"])
        for other, target in (("tar", 0.9), ("datasets", 5)):
            times = ratio(measured, "Parquet by datasets", other)
            text = f"{when}: {ours:.0f} a second, {times:.2f} times {other} (target {target})"
            targets.report(times >= target, text)


def peak_megabytes(photos, folder, files, order):
    """The files are hard links to one, so the time leaves out the disk."""
    folder = folder / f"{order}-{files}-{len(photos)}"
    (path,) = write_with_datasets(photos, folder, 1)
    for i in range(1, files):
        os.link(path, folder / f"train-{i}.parquet")
    with Daemon() as daemon:
        start = time.perf_counter()
        loader = daemon.loader(source=str(folder), augment=AUGMENT, batch_size=32, order=order)
        next(loader)
        spent = time.perf_counter() - start
        take(loader, 120)
        peak = peak_resident_bytes(daemon) / 1e6
    text = f"{files} files of {len(photos)} rows: {peak:.0f} MB, first batch in {spent:.2f} s"
    print(f"       {order}, {text}")
    return peak


def memory(photos, folder, targets):
    photos = list(itertools.islice(itertools.cycle(photos), 400))
    for order in ("global", "shards"):
        few = peak_megabytes(photos, folder, 100, order)
        more = peak_megabytes(photos, folder, 1000, order)
        each = 1e6 * (more - few) / (900 * len(photos))
        print(f"       {order}: {more / few:.2f} times the memory, {each:.0f} bytes a further row")
        # An index grows with the rows, as it does for tar, so here those stay as many.
        if order == "global":
            more = peak_megabytes(photos[:40], folder, 1000, order)
        text = f"{order}: {more / few:.2f} times the memory at ten times the files (target 1.1)"
        targets.report(more <= 1.1 * few, text)


def our_microseconds_a_row(source, field, **settings):
    """All of the daemon's CPU time, with the copy into batches."""
    with Daemon() as daemon:
        loader = daemon.loader(source=str(source), fields={"it": field}, batch_size=64, **settings)
        next(loader)
        before, start, rows = cpu_seconds(daemon), time.perf_counter(), 0
        while time.perf_counter() - start < 2:
            rows += len(next(loader).ids)
        return 1e6 * (cpu_seconds(daemon) - before) / rows


def arrows_microseconds_a_row(read):
    start, rows = time.process_time(), 0
    while (spent := time.process_time() - start) < 2:
        rows += read()
    return 1e6 * spent / rows


def library(photos, folder, _):
    (path,) = write_with_datasets(photos[:400], folder, 1)
    file, random = pq.ParquetFile(path), np.random.default_rng(0)

    def one_row():
        """Arrow seeks no finer than to a row group, and then reads on until it has the row."""
        row = random.integers(file.metadata.row_group(0).num_rows)
        batches = file.iter_batches(16, [0], ["image.bytes"], use_threads=False)
        return next(itertools.islice(batches, row // 16, None))[row % 16 :][:1].num_rows

    ours = our_microseconds_a_row(path, {"from": "image", "as": "bytes"})
    print(
        f"a photo at random: {ours:.0f} us of CPU, Arrow {arrows_microseconds_a_row(one_row):.0f}"
    )
    tokens = (random.zipf(1.2, (20_000, 1024)) % 50_000).astype("i4")
    words = np.array([f"w{i:x}" for i in range(50_000)], object)
    columns = {"npy": list(tokens), "text": [" ".join(words[row]) for row in tokens]}
    for kind, column in columns.items():
        pq.write_table(pa.table({"it": column}), path, row_group_size=1000)
        file = pq.ParquetFile(path, pre_buffer=False)
        ours = our_microseconds_a_row(path, {"from": "it", "as": kind}, order="shards")
        arrow = arrows_microseconds_a_row(
            lambda file=file: sum(map(len, file.iter_batches(256, use_threads=False)))
        )
        print(f"1,024 tokens as {kind}, by row group: {ours:.1f} us of CPU, Arrow {arrow:.1f}")
    shared = Path(pa.__file__).parent.glob("lib*.so.*")
    sizes = {p.name.split(".")[0]: p.stat().st_size for p in shared}
    print(f"libarrow and libparquet: {(sizes['libarrow'] + sizes['libparquet']) / 1e6:.0f} MB")


def main():
    photos, targets = find_photos(sys.argv[1]), Targets()
    for part in (speed, memory, library):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as folder:
                part(photos, Path(folder), targets)
    targets.exit()


if __name__ == "__main__":
    main()
