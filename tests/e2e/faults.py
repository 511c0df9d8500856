"""Seeded runs of the real daemon under faults. A trainer must get exactly the fault-free batches,
or a clear error. Run as a program, it goes through many seeds.

A seed fixes the stream, the fault and its step. Which thread meets the fault is up to timing.
"""

import argparse
import contextlib
import ctypes
import errno
import faulthandler
import gzip
import itertools
import mmap
import multiprocessing
import os
import random
import re
import resource
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import echod
from formats import example, tfrecords
from harness import BUILD, CROP_AND_FLIP, POINTS, Daemon, digest, digests, labelled, write_shard

STEPS, SAMPLES = 40, 96
KINDS = ["tar", "tar in order", "gzip", "tfrecord", "folder", "tokens"]


class Wishes(ctypes.Structure):
    """As in inject.c."""

    _fields_ = tuple(
        (name, ctypes.c_int64)
        for name in (
            *("seed", "injected", "short_percent", "error_percent", "error_code"),
            *("hang", "disk_full", "allocations_left"),
        )
    )


class Victim:
    """A daemon whose reads fail where a file has "victim" in its path. It can be started again."""

    def __init__(self, folder, *flags, env=()):
        path = Path(folder, "faults")
        path.write_bytes(bytes(ctypes.sizeof(Wishes)))
        with path.open("r+b") as file:
            self.wishes = Wishes.from_buffer(mmap.mmap(file.fileno(), 0))
        self._flags = ("--state-dir", Path(folder, "state"), *flags)
        self._options = {"folder": Path(folder, "run"), "program": "tests/e2e/faulty_echod"}
        self._options["env"] = {"ECHOD_FAULTS": str(path), **dict(env)}
        self.daemon = Daemon(*self._flags, **self._options)

    def restart(self):
        self.daemon.kill()
        self.daemon = Daemon(*self._flags, **self._options)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wishes.hang = self.wishes.allocations_left = 0
        self.daemon.__exit__(*exception)


def write_source(folder, kind, samples):
    """Returns the settings, and the files."""
    folder.mkdir(exist_ok=True)
    parts = [samples[i::3] for i in range(3)]
    if kind == "tokens":
        np.arange(4000, dtype="u2").tofile(folder / "t.bin")
        return {"source": folder / "t.bin", "dtype": "uint16", "sequence_length": 32}, [
            folder / "t.bin"
        ]
    for i, part in enumerate(parts):
        path = folder / str(i)
        if kind == "folder":
            path.mkdir(exist_ok=True)
            for key, members in part:
                (path / f"{key}.jpg").write_bytes(members["jpg"])
        elif kind == "tfrecord":
            features = ({"image": m["jpg"], "label": [int(m["cls"])]} for _, m in part)
            path.write_bytes(tfrecords(list(map(example, features))))
        else:
            write_shard(path, part)
            if kind == "gzip":
                path.write_bytes(gzip.compress(path.read_bytes(), 1))
    settings = {
        "source": folder if kind == "folder" else f"{folder}/{{0..2}}",
        "augment": CROP_AND_FLIP,
    }
    if kind in ("tar in order", "gzip"):
        settings |= {"order": "shards", "shuffle_buffer": 16}
    return settings, sorted(path for path in folder.rglob("*") if path.is_file())


def later(stack, seconds, action):
    timer = threading.Timer(seconds, action)
    timer.start()
    stack.callback(timer.join)


class Run:
    """Each fault_ method starts one, and returns the words of an error that it may lead to."""

    def __init__(self, seed, folder, stack):
        self.random, self.stack = random.Random(seed), stack
        choice = self.random.choice
        self.kind = choice(KINDS)
        self.settings, self.files = write_source(folder / "victim", self.kind, labelled(SAMPLES))
        echo = {
            "factor": choice([1, 2, 2.5]),
            "at": choice(POINTS),
            "schedule": choice(["spaced", "shuffle"]),
        }
        self.settings |= {"batch_size": 24, "echo": {**echo, "buffer": 48}, "seed": seed}
        self.retune = {"factor": choice([1, 3]), "at": choice(POINTS), "step": 20}
        flags = ("--memory", choice(["1G", "1G", "1M"]), "--threads", choice([1, 3]))
        env = choice([{}, {"ECHOD_IO": "pread"}])
        self.victim = stack.enter_context(Victim(folder, *flags, env=env))
        self.wishes = self.victim.wishes
        self.wishes.seed = seed << 32
        self.bystander = {**write_source(folder / "other", "tokens", [])[0], "batch_size": 2}

    def open(self, name):
        loader = self.victim.daemon.loader(name, **self.settings, direct=self.random.random() < 0.3)
        self.stack.callback(loader.close)
        loader.retune(**self.retune)
        return loader

    def others_run(self):
        with self.victim.daemon.loader(**self.bystander) as loader:
            assert digests(loader, 5) == self.bystanders_batches
        assert self.victim.daemon.call("GET", "/v1/status")["streams"]

    def fault_short_reads(self):
        self.wishes.short_percent = 50

    def fault_passing_errors(self):
        self.wishes.error_code = self.random.choice([errno.EIO, errno.ESTALE])
        self.wishes.error_percent = 3

    def fault_outage(self):
        self.wishes.error_code, self.wishes.error_percent = errno.ESTALE, 100
        later(self.stack, self.random.random(), lambda: setattr(self.wishes, "error_percent", 0))

    def fault_lasting_errors(self):
        self.wishes.error_code, self.wishes.error_percent = errno.EIO, 100
        return "victim"

    def fault_hang(self):
        def release():
            self.others_run()  # if that hangs or fails, so does the run
            self.wishes.hang = 0

        self.wishes.hang = 1
        later(self.stack, 0.2, release)

    def fault_deleted(self):
        self.random.choice(self.files).unlink()
        return "victim"

    def fault_cut(self):
        path = self.random.choice(self.files)
        os.truncate(path, self.random.randrange(path.stat().st_size))
        return "victim"

    def fault_replaced(self):
        """By another file of the source, in place or by renaming. Shards even keep their size."""
        path = self.random.choice(self.files)
        other = self.random.choice(
            [each for each in self.files if each != path] or [path]
        ).read_bytes()
        size = path.stat().st_size + (self.kind in ("folder", "tokens"))
        target = self.random.choice([path, path.with_name("new")])
        target.write_bytes(
            (other[::-1] if self.kind == "tokens" else other).ljust(size, b"\0")[:size]
        )
        target.rename(path)
        return "victim"

    def fault_full_disk(self):
        self.wishes.disk_full = 1
        reply = self.victim.daemon.call("PATCH", "/v1/streams/s", {"read_limit": "9G"})
        assert "No space left" in reply["warning"]
        assert not list(Path(self.victim.daemon.folder).parent.rglob("*.new-*"))

    def fault_allocation(self):
        self.wishes.allocations_left = self.random.randint(1, 300)
        return "memory|cannot (make|start)"

    def fault_descriptors(self):
        pid, kind = self.victim.daemon.process.pid, resource.RLIMIT_NOFILE
        limits = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (self.random.randint(4, 24), limits[1]))
        later(self.stack, self.random.random(), lambda: resource.prlimit(pid, kind, limits))

    def fault_daemon_killed(self):
        later(self.stack, self.random.random() / 50, self.victim.restart)

    def fault_daemon_stopped(self):
        process = self.victim.daemon.process
        process.send_signal(signal.SIGSTOP)
        later(self.stack, self.random.random(), lambda: process.send_signal(signal.SIGCONT))

    def fault_other_trainer(self):
        """Killed or stopped, as it shares the stream."""
        command = [BUILD / "client/examples/train", "s", "60"]
        env = {**os.environ, "ECHOD_DIR": str(self.victim.daemon.folder)}
        other = subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.stack.callback(other.wait)
        self.stack.callback(other.kill)
        time.sleep(self.random.random() / 8)
        other.send_signal(self.random.choice([signal.SIGKILL, signal.SIGSTOP]))


FAULTS = [name[6:] for name in vars(Run) if name.startswith("fault_")]


def fault_run(seed):
    """Returns the fault's name, and how the run ended."""
    name, allowed = FAULTS[seed % len(FAULTS)], None
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        run = Run(seed, Path(folder), stack)
        with run.open(None) as loader:
            wanted = digests(loader, STEPS)
        with run.victim.daemon.loader(**run.bystander) as loader:
            run.bystanders_batches = digests(loader, 5)
        loader, start, outcome = run.open("s"), run.random.randrange(8), "exact"
        with contextlib.ExitStack() as run.stack:
            try:
                for step in range(STEPS):
                    if step == start:
                        allowed = getattr(run, f"fault_{name}")()
                    assert digest(next(loader)) == wanted[step], f"step {step} is wrong"
                    time.sleep(0.001)
            except echod.Error as error:
                if not (allowed and re.search(allowed, str(error))):
                    raise
                outcome = "error"
        if any(
            getattr(run.wishes, key) for key in ("short_percent", "error_code", "allocations_left")
        ):
            outcome += "" if run.wishes.injected else ", as all was read or made before the fault"
        run.wishes.allocations_left = 0
        run.others_run()
    return name, outcome


def allocation_sweep(folder, kind, stride=1):
    """Fails each allocation of a stream's life in turn, and returns how many there are."""
    settings, _ = write_source(folder / "victim", kind, labelled(12))
    settings |= {"batch_size": 4, "echo": {"factor": 2, "buffer": 4}}

    def life():
        with victim.daemon.loader("s", **settings, reconnect=5) as loader:
            loader.retune(3, step=5)
            got = digests(loader, 2)
            loader.load_state_dict(loader.state_dict())
            return got + digests(loader, 5)

    with Victim(folder) as victim:
        wanted = life()
        for allocation in itertools.count(1, stride):
            with contextlib.suppress(echod.Error):
                echod._api.request(str(victim.daemon.folder), "DELETE", "/v1/streams/s")
            victim.wishes.injected, victim.wishes.allocations_left = 0, allocation
            with contextlib.suppress(echod.Error):
                assert life() == wanted, f"allocation {allocation} changed a batch"
            victim.wishes.allocations_left = 0
            assert victim.daemon.process.poll() is None, (
                f"allocation {allocation}: {victim.daemon.log[-4000:]}"
            )
            if not victim.wishes.injected:
                assert life() == wanted
                return allocation


def guarded(job):
    faulthandler.dump_traceback_later(120 if isinstance(job, int) else 3600, exit=True)
    try:
        if isinstance(job, int):
            return fault_run(job)
        with tempfile.TemporaryDirectory() as folder:
            return (
                f"{job}: {allocation_sweep(Path(folder), job)} allocations failed in turn",
                "sound",
            )
    except Exception:
        print(f"{job!r} failed: {traceback.format_exc()[-3000:]}", flush=True)
        return str(job), "FAILED"
    finally:
        faulthandler.cancel_dump_traceback_later()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--sweeps", nargs="*", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    jobs = [*options.sweeps, *range(options.first, options.first + options.runs)]
    # Most of a run is waiting. One that hangs ends its process, which breaks the pool.
    with ProcessPoolExecutor(4 * os.cpu_count(), multiprocessing.get_context("fork")) as pool:
        outcomes = Counter(pool.map(guarded, jobs))
    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{count:5} {name}: {outcome}")
    raise SystemExit(any(outcome == "FAILED" for _, outcome in outcomes))


if __name__ == "__main__":
    main()
