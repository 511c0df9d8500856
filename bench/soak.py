"""Trainers come and go, jobs are retuned every second and the API is polled, while the workers
always have more to do. Memory and descriptors must stay flat, and the API quick."""

import argparse
import itertools
import multiprocessing
import random
import re
import statistics
import tempfile
import time

import echod
from common import Targets
from harness import POINTS, Daemon, jpeg, take, write_shards

PATHS = ["/v1/status", "/v1/streams", "/v1/streams/a/stats", "/v1/streams/b/echo"]


def steady_trainer(folder, stop):
    with echod.Loader("a", runtime_dir=folder) as loader:
        while not stop.is_set():
            next(loader)


def passing_trainers(folder, source, stop):
    choose = random.Random(0)
    while not stop.is_set():
        name = choose.choice(["a", "b", None])
        own = (
            {}
            if name
            else {
                "source": source,
                "augment": "imagenet",
                "seed": choose.randrange(8),
                "batch_size": 8,
            }
        )
        with echod.Loader(name, runtime_dir=folder, direct=choose.random() < 0.3, **own) as loader:
            take(loader, choose.randrange(30))
            loader.load_state_dict(loader.state_dict())
            take(loader, choose.randrange(30))


def footprint(daemon):
    status = daemon.proc("status").read_text()
    own, shared = (
        int(re.findall(rf"{key}:\s*(\d+)", status)[0]) / 1024 for key in ("RssAnon", "RssShmem")
    )
    return {
        "private MiB": own,
        "shared MiB": shared,
        "descriptors": len(list(daemon.proc("fd").iterdir())),
    }


def load_api(daemon, seconds):
    choose, latencies, samples = random.Random(1), [], []
    start = time.monotonic()
    for path in itertools.cycle(PATHS):
        call = ("GET", path)
        if time.monotonic() - start > len(samples):
            if len(samples) >= seconds:
                return latencies, samples
            samples.append(footprint(daemon))
            echo = {"factor": choose.choice([1, 1.5, 3, "auto"]), "at": choose.choice(POINTS)}
            echo["schedule"] = choose.choice(["spaced", "shuffle"])
            call = ("POST", f"/v1/streams/{choose.choice('ab')}/echo", echo)
        asked = time.perf_counter()
        echod._api.request(str(daemon.folder), *call)
        latencies.append(time.perf_counter() - asked)
        time.sleep(0.02)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = parser.parse_args().minutes * 60
    with tempfile.TemporaryDirectory() as folder, Daemon("--memory", "512M") as daemon:
        images = [{"jpg": jpeg(i, (320, 240)), "cls": b"0"} for i in range(50)]
        source = write_shards(folder, [(f"{i:04}", images[i % 50]) for i in range(2000)])
        daemon.put("a", source=source, augment="imagenet", batch_size=16)
        daemon.put(
            "b",
            source=source,
            augment="imagenet",
            batch_size=16,
            order="shards",
            shuffle_buffer=200,
        )
        stop = multiprocessing.Event()
        trainers = [
            multiprocessing.Process(target=steady_trainer, args=(daemon.folder, stop), daemon=True),
            multiprocessing.Process(
                target=passing_trainers, args=(daemon.folder, source, stop), daemon=True
            ),
        ]
        for trainer in trainers:
            trainer.start()
        latencies, samples = load_api(daemon, seconds)
        stop.set()
        for trainer in trainers:
            trainer.join()
        attached = daemon.log.count(" attached (pid")
    targets, fifth = Targets(), len(samples) // 5
    targets.report(
        not any(each.exitcode for each in trainers), f"{attached} attachments, and no error"
    )
    for key in samples[0]:
        levels = [statistics.median(s[key] for s in samples[i * fifth :][:fifth]) for i in range(5)]
        text = f"{key}, by fifths of the run: {', '.join(f'{level:.0f}' for level in levels)}"
        targets.report(levels[4] <= 1.1 * max(levels[1:3]), text)
    slow = statistics.quantiles(latencies, n=100)[-1] * 1000
    targets.report(
        slow < 20, f"{len(latencies)} API calls; the 99th percentile is {slow:.1f} ms (target 20)"
    )
    targets.exit()


if __name__ == "__main__":
    main()
