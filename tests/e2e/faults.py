"""Seeded runs of the real daemon under faults. A trainer must get exactly the fault-free batches,
or the error that names that fault. A run goes on until its fault has fired. Run as a program, this
goes through many seeds.

A seed fixes the stream, the fault and its step. Which thread meets the fault is up to timing.
"""

import argparse
import contextlib
import ctypes
import errno
import faulthandler
import functools
import gzip
import itertools
import mmap
import multiprocessing
import os
import random
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import echod
from formats import example, tfrecords
from harness import (
    BUILD,
    CROP_AND_FLIP,
    POINTS,
    Daemon,
    digest,
    digests,
    labelled,
    wait_until,
    write_shard,
)

STEPS, SAMPLES = 40, 96
# More steps than a ring holds must follow a fault. It has until the last step to fire.
STEPS_AFTER, MOST_STEPS = 12, 3000
KINDS = ["tar", "tar in order", "gzip", "tfrecord", "folder", "tokens"]
# Faults that only some kinds can meet.
KINDS_FOR = {
    "descriptors": ["tar in order", "gzip", "folder"],  # the others keep their files open
    "other_trainer": KINDS[:-1],  # which trains on images
}
CHANGED = "(cut short or replaced|has changed near byte)"
OUT_OF_MEMORY = "memory|cannot (make|start)"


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


class Fault(NamedTuple):
    """A run must end in the error, or else show that its fault has fired."""

    fired: Callable[[], bool] = lambda: False
    error: str | None = None


class Run:
    """Each fault_ method starts a fault, and returns what must come of it."""

    def __init__(self, seed, kinds, folder, stack):
        self.random, self.stack = random.Random(seed), stack
        choice = self.random.choice
        self.kind = choice(kinds)
        self.settings, self.files = write_source(folder / "victim", self.kind, labelled(SAMPLES))
        shutil.copytree(folder / "victim", folder / "intact")
        self.intact = str(self.settings["source"]).replace("victim", "intact")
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
        self.directs = [self.random.random() < 0.3 for _ in ("intact", "victim")]
        self.bystander = {**write_source(folder / "other", "tokens", [])[0], "batch_size": 2}

    def open(self, name, **changes):
        settings = {**self.settings, **changes, "direct": self.directs.pop()}
        loader = self.victim.daemon.loader(name, **settings)
        self.stack.callback(loader.close)
        loader.retune(**self.retune)
        return loader

    def others_run(self):
        with self.victim.daemon.loader(**self.bystander) as loader:
            assert digests(loader, 5) == self.bystanders_batches
        assert self.victim.daemon.call("GET", "/v1/status")["streams"]

    def injected(self):
        return self.wishes.injected > 0

    def later(self, seconds, action, once=lambda: True):
        """Does it on a thread, that long after `once` holds. Returns whether it has been done."""
        over, pool = threading.Event(), self.stack.enter_context(ThreadPoolExecutor(1))

        def wait_and_act():
            wait_until(lambda: once() or over.is_set(), seconds=600)
            time.sleep(seconds)
            action()

        done = pool.submit(wait_and_act)
        self.stack.callback(done.result)
        self.stack.callback(over.set)
        return done.done

    def outlives_its_name(self, path):
        """Whether the daemon reads on from a file that it had open when that was unlinked."""
        for link in self.victim.daemon.proc("fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link) == f"{path} (deleted)":
                    return True
        return False

    def fault_short_reads(self):
        self.wishes.short_percent = 50
        return Fault(self.injected)

    def fault_passing_errors(self):
        self.wishes.error_code = self.random.choice([errno.EIO, errno.ESTALE])
        self.wishes.error_percent = 3
        return Fault(self.injected)

    def fault_outage(self):
        def end():
            self.wishes.error_percent = 0

        self.wishes.error_code, self.wishes.error_percent = errno.ESTALE, 100
        ended = self.later(self.random.random(), end, once=self.injected)
        return Fault(ended)

    def fault_lasting_errors(self):
        self.wishes.error_code, self.wishes.error_percent = errno.EIO, 100
        return Fault(error="/victim/.*Input/output error")

    def fault_hang(self):
        def release():
            try:
                self.others_run()  # if that hangs or fails, so does the run
            finally:
                self.wishes.hang = 0

        self.wishes.hang = 1
        return Fault(self.later(0.2, release, once=self.injected))

    def fault_deleted(self):
        path = self.random.choice(self.files)
        path.unlink()
        return Fault(lambda: self.outlives_its_name(path), f"{path}: .*No such file")

    def fault_cut(self):
        path = self.random.choice(self.files)
        os.truncate(path, self.random.randrange(path.stat().st_size // 2))  # not just its padding
        return Fault(error=f"{path}: .*{CHANGED}")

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
        return Fault(lambda: self.outlives_its_name(path), f"{path}: .*{CHANGED}")

    def fault_full_disk(self):
        self.wishes.disk_full = 1
        reply = self.victim.daemon.call("PATCH", "/v1/streams/s", {"read_limit": "9G"})
        assert "No space left" in reply["warning"]
        assert not list(Path(self.victim.daemon.folder).parent.rglob("*.new-*"))
        return Fault(self.injected)

    def fault_allocation(self):
        self.wishes.allocations_left = self.random.randint(1, 300)
        return Fault(self.injected, OUT_OF_MEMORY)

    def fault_descriptors(self):
        pid, kind = self.victim.daemon.process.pid, resource.RLIMIT_NOFILE
        limits = resource.prlimit(pid, kind)
        resource.prlimit(pid, kind, (self.random.randint(4, 8), limits[1]))
        lift = functools.partial(resource.prlimit, pid, kind, limits)
        return Fault(self.later(self.random.random(), lift, once=self.injected))

    def fault_daemon_killed(self):
        return Fault(self.later(self.random.random() / 50, self.victim.restart))

    def fault_daemon_stopped(self):
        daemon = self.victim.daemon
        daemon.process.send_signal(signal.SIGSTOP)
        go_on = functools.partial(daemon.process.send_signal, signal.SIGCONT)
        return Fault(
            self.later(
                self.random.random(), go_on, once=lambda: ") T " in daemon.proc("stat").read_text()
            )
        )

    def fault_other_trainer(self):
        """Killed or stopped, as it shares the stream."""
        command = [BUILD / "client/examples/train", "s", "600"]
        env = {**os.environ, "ECHOD_DIR": str(self.victim.daemon.folder)}
        other = subprocess.Popen(
            command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        self.stack.callback(other.wait)
        self.stack.callback(other.kill)
        wait_until(lambda: len(self.victim.daemon.stats("s")["trainers"]) == 2)
        time.sleep(self.random.random() / 8)
        was_running = other.poll() is None
        other.send_signal(self.random.choice([signal.SIGKILL, signal.SIGSTOP]))
        return Fault(lambda: was_running)


FAULTS = [name[6:] for name in vars(Run) if name.startswith("fault_")]


def train_through(fault, loader, got):
    """Adds each batch's digest to `got`, and returns how the run ended."""
    steps_after = 0
    try:
        while len(got) < STEPS or steps_after < STEPS_AFTER:
            assert len(got) < MOST_STEPS, "the fault never fired"
            got.append(digest(next(loader)))
            steps_after = steps_after + 1 if fault.fired() else 0
            time.sleep(0.001)
    except echod.Error as error:
        if not (fault.error and re.search(fault.error, str(error))):
            raise
        return "error"
    return "exact"


def fault_run(seed):
    """Returns the fault's name, and how the run ended."""
    name = FAULTS[seed % len(FAULTS)]
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        run = Run(seed, KINDS_FOR.get(name, KINDS), Path(folder), stack)
        with run.victim.daemon.loader(**run.bystander) as loader:
            run.bystanders_batches = digests(loader, 5)
        loader = run.open("s")
        got = digests(loader, run.random.randrange(8))
        with contextlib.ExitStack() as run.stack:
            outcome = train_through(getattr(run, f"fault_{name}")(), loader, got)
        run.wishes.allocations_left = 0
        run.others_run()
        run.stack = stack
        wanted = digests(run.open(None, source=run.intact), len(got))
        for step, each in enumerate(got):
            assert each == wanted[step], f"step {step} is wrong"
    return name, outcome


def allocation_sweep(folder, kind, stride=1):
    """Fails each allocation of a stream's life in turn, and returns how many there are."""
    settings, _ = write_source(folder / "victim", kind, labelled(12))
    settings |= {"batch_size": 4, "echo": {"factor": 2, "buffer": 4}}

    def life():
        with victim.daemon.loader("s", **settings, reconnect=5) as loader:
            try:
                loader.retune(3, step=5)
            except echod.Error as error:
                if "isn't running" in str(error):
                    digests(loader, 20)  # the job has failed, and its trainer is told why
                raise
            got = digests(loader, 2)
            loader.load_state_dict(loader.state_dict())
            return got + digests(loader, 5)

    with Victim(folder) as victim:
        wanted = life()
        for allocation in itertools.count(1, stride):
            with contextlib.suppress(echod.Error):
                echod._api.request(str(victim.daemon.folder), "DELETE", "/v1/streams/s")
            victim.wishes.injected, victim.wishes.allocations_left = 0, allocation
            try:
                assert life() == wanted, f"allocation {allocation} changed a batch"
            except echod.Error as error:
                # With no memory for a reply, the API can only hang up.
                named = re.search(f"{OUT_OF_MEMORY}|gave no answer", str(error))
                if not (victim.wishes.injected and named):
                    raise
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
