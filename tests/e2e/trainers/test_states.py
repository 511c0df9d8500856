"""A state is true and prompt, whenever and from wherever it is asked for."""

import contextlib
import ctypes
import json
import multiprocessing
import os
import random
import signal
import socket
import subprocess
import sys
import threading
import time

import pytest

import echod
from harness import (
    CROP_AND_FLIP,
    Daemon,
    digest,
    digests,
    labelled,
    take,
    wait_until,
    write_shard,
    write_shards,
)

KINDS = pytest.mark.parametrize(
    "kind", ["numpy", pytest.param("ahead", marks=pytest.mark.client_side)]
)


def make(kind, daemon, name=None, **settings):
    if kind == "numpy":
        return daemon.loader(name, **settings)
    return echod.torch.Loader(name, runtime_dir=daemon.folder, transform=tuple, **settings)


def next_rows(loader):
    batch = next(loader)
    rows = getattr(loader, "latest", batch)
    return rows.step, rows.ids.tolist(), rows.uses.tolist()


@contextlib.contextmanager
def handler(number, function):
    before = signal.signal(number, lambda *_: function())
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def beside(*functions):
    threads = [threading.Thread(target=function, daemon=True) for function in functions]
    for thread in threads:
        thread.start()
    yield
    for thread in threads:
        thread.join()


def signal_main_thread(number):
    signal.pthread_kill(threading.main_thread().ident, number)


def wait_for_a_stall(daemon, name):
    wait_until(lambda: daemon.stats(name)["stall"] == 1)


@KINDS
def test_a_handler_and_another_thread_save_while_the_loop_waits(daemon, train, kind):
    loader, saved = make(kind, daemon, "s", **train, read_limit=1), []

    def save_and_close():
        saved.append((loader.step, loader.state_dict()["step"]))
        loader.close()

    def other():
        wait_for_a_stall(daemon, "s")
        saved.extend((loader.step, loader.state_dict()["step"]) for _ in range(100))
        signal_main_thread(signal.SIGUSR1)

    closed = pytest.raises(echod.Error, match="closed")
    with handler(signal.SIGUSR1, save_and_close), beside(other), closed:
        next(loader)
    assert saved == [(0, 0)] * 101
    assert daemon.stats("s")["jobs"] == []


@KINDS
def test_ctrl_c_at_any_line_of_next_loses_no_batch(daemon, train, kind):
    """A trace function stands in for the signal, so that every line gets its turn."""
    loader, reference = make(kind, daemon, **train, echo=2), daemon.loader(**train, echo=2)
    package, interrupted = os.path.dirname(echod.__file__), 0

    def interrupt_at(line):
        def trace(frame, event, argument):
            nonlocal line
            line -= event == "line"
            if line == 0:
                raise KeyboardInterrupt
            return trace if frame.f_code.co_filename.startswith(package) else None

        return trace

    for line in range(1, 120):
        wanted = next_rows(reference)
        try:
            sys.settrace(interrupt_at(line))
            next(loader)
        except KeyboardInterrupt:
            interrupted += 1
            assert loader.state_dict()["step"] == wanted[0]
            assert next_rows(loader) == wanted
        finally:
            sys.settrace(None)
    assert interrupted > 30


def test_no_finalizer_swallows_ctrl_c(daemon, train):
    """Python drops an exception that comes in a `__del__`, so none may run for a batch."""
    with daemon.loader(**train) as loader:
        batch, calls = next(loader), []
        sys.settrace(lambda frame, *_: calls.append(frame.f_code.co_name))
        del batch
        sys.settrace(None)
        assert calls == []
        assert not any(next(loader)["image"].flags.owndata for _ in range(20))


def test_a_state_has_a_retune_made_while_shards_are_being_counted(daemon, tmp_path):
    source = write_shards(tmp_path, [(f"{i:04}", {"cls": b"1"}) for i in range(600)], 30)
    settings = {"source": source, "order": "shards", "epoch_steps": 75, "shuffle_buffer": 8}
    with daemon.loader(**settings, batch_size=8) as loader:
        for count in range(1, 70):
            next(loader)
            time.sleep(0.002)  # for the daemon to send batches, and with them a new journal
            loader.retune(buffer=100 + count, step=1000 + count)
            assert len(loader.state_dict()["retunes"]) == count
        assert sum(run for count, run in loader.state_dict()["shards"] if count == 20) > 20


@pytest.mark.parametrize("world_size", [1, 2])
def test_an_earlier_state_has_none_of_the_retunes_made_since(daemon, train, world_size):
    loaders = [
        daemon.loader(**train, rank=rank, world_size=world_size, job="j")
        for rank in range(world_size)
    ]
    state, wanted = loaders[0].state_dict(), [digests(loader, 30) for loader in loaders]
    for loads in (1, 2, 1):
        for loader in loaders:
            for _ in range(loads):
                loader.load_state_dict(state)
        assert loaders[0].retunes() == []
        assert len(loaders[0].stats()["jobs"]) == 1
        assert [digests(loader, 30) for loader in loaders] == wanted
        loaders[0].retune(3)


@pytest.mark.parametrize("name", [None, "named"])
def test_calls_about_the_job_work_at_once_after_a_restart(train, tmp_path, name):
    with Daemon(folder=tmp_path) as first:
        loader = first.loader(name, **train)
        loader.retune(2)
        take(loader, 10)
    for call in (loader.retunes, lambda: loader.stats()["factor"] == 2, lambda: loader.retune(3)):
        with Daemon(folder=tmp_path):
            assert call()
    with Daemon(folder=tmp_path), loader:
        assert loader.retune_all(4)
        assert [each["factor"] for each in loader.state_dict()["retunes"]] == [2, 3, 4]


@pytest.fixture
def mute_daemon(train, tmp_path):
    """Gives a loader whose daemon has been replaced by one that accepts and never answers."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            with Daemon(folder=tmp_path) as daemon:
                loader = stack.enter_context(daemon.loader(**train, read_limit=1, **options))
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(str(tmp_path / "data.sock"))
            listener.listen()
            return loader, lambda: stack.enter_context(listener.accept()[0])

        yield start


def test_a_reconnection_ends_at_its_timeouts(mute_daemon):
    loader, _ = mute_daemon(reconnect=0.5)
    library = ctypes.CDLL(echod._native.library_path())
    handle, batch = loader._attachment._trainer.handle, ctypes.c_void_p()
    assert library.echod_next(handle, 50, ctypes.byref(batch)) < 0
    with pytest.raises(echod.Error, match=r"none came back .* within 0.5 seconds"):
        next(loader)


def test_ctrl_c_ends_a_reconnection(mute_daemon):
    loader, accept = mute_daemon()
    interrupt = beside(lambda: accept() and signal_main_thread(signal.SIGINT))
    with interrupt, pytest.raises(KeyboardInterrupt):
        next(loader)
    assert loader.state_dict()["step"] == 0


def test_ctrl_c_ends_the_loading_of_a_state_and_changes_nothing(daemon, train):
    with daemon.loader(**train) as loader:
        state, _ = loader.state_dict(), take(loader, 3)
        threads = threading.active_count() + 1

        def interrupt():
            wait_until(lambda: threading.active_count() > threads)
            signal_main_thread(signal.SIGINT)

        daemon.process.send_signal(signal.SIGSTOP)
        with beside(interrupt), pytest.raises(KeyboardInterrupt):
            loader.load_state_dict(state)
        daemon.process.send_signal(signal.SIGCONT)
        assert next(loader).step == 3
        wait_until(lambda: len(loader.stats()["jobs"]) == 1)


def test_a_state_larger_than_a_sockets_buffer_loads(daemon, train):
    with daemon.loader(**train) as loader:
        retunes = [{"factor": 2 + i % 2, "step": 1000 + i} for i in range(20000)]
        state = {**loader.state_dict(), "retunes": retunes}
        loader.load_state_dict(state)
        assert loader.state_dict() == state


@pytest.mark.parametrize("direct", [False, True])
def test_a_forked_childs_batch_never_changes(daemon, train, direct):
    fork = multiprocessing.get_context("fork")
    echo = {"factor": 2, "at": "after_augment", "buffer": 16}
    with daemon.loader(**train, echo=echo, direct=direct) as loader:
        take(loader, 3)
        batch, moved_on = next(loader), fork.Event()
        wanted = digest(batch)
        child = fork.Process(target=lambda: os._exit(moved_on.wait() and digest(batch) != wanted))
        child.start()
        batch = None
        digests(loader, 100)
        moved_on.set()
        child.join()
    assert child.exitcode == 0


@pytest.mark.client_side
def test_a_script_that_ends_in_mid_transform_exits_cleanly(daemon, train):
    daemon.put("s", **train)
    script = """
import echod.torch, threading, torch
busy = threading.Event()
def transform(batch):
    if loader.step:
        busy.set()
        for _ in range(200):
            torch.ones(300, 300).mm(torch.ones(300, 300))
loader, other = echod.torch.Loader('s', transform=transform), echod.torch.Loader('s')
next(loader), next(loader), next(other), busy.wait()
"""
    env = {**os.environ, "ECHOD_DIR": str(daemon.folder)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_loader_with_no_name_inherits_no_limit_and_no_echo(daemon, train):
    def limit(loader):
        return daemon.call("GET", f"/v1/streams/{loader.name}")["read_limit"]

    with daemon.loader(**train, read_limit=1000) as slow, daemon.loader(**train) as loader:
        assert (limit(slow), limit(loader)) == (1000, None)
        daemon.call("PATCH", f"/v1/streams/{loader.name}", {"read_limit": 5, "echo": 3})
    with daemon.loader(**train) as loader:
        assert (limit(loader), loader.stats()["factor"]) == (None, 1)


def test_a_cell_that_runs_again_sees_changed_files(tmp_path):
    (tmp_path / "data").mkdir()
    settings = {"source": tmp_path / "data", "batch_size": 4, "augment": CROP_AND_FLIP}
    with Daemon(folder=tmp_path) as daemon:
        write_shard(tmp_path / "data/0.tar", labelled(8))
        old = daemon.loader(**settings)
        write_shard(tmp_path / "data/1.tar", labelled(12))
        with old, daemon.loader(**settings) as same:
            new = daemon.loader(**settings)
            assert (len(list(old)), len(list(new)), same.name) == (2, 5, new.name)
    with Daemon(folder=tmp_path), new:
        assert len(take(new, 20)) == 20
        assert new.stats()["jobs"]


def test_a_jobs_late_ranks_get_the_files_of_its_first(daemon, tmp_path):
    settings = {"source": tmp_path, "batch_size": 1, "job": "j", "world_size": 2}
    write_shard(tmp_path / "0.tar", labelled(8, (8, 8)))
    with daemon.loader(**settings, rank=0) as first:
        write_shard(tmp_path / "1.tar", labelled(8, (8, 8)))
        with daemon.loader(**settings, rank=1) as second:
            assert (second.name, second.samples) == (first.name, 8)


def save_at_random_moments(daemon, settings, kind, count, seed):
    """Returns the states with how long each took, the run's batches, and its retunes."""
    chance, saved, batches = random.Random(seed), [], []
    loader = make(kind, daemon, "s", **settings, echo=2)

    def save():
        before, began = len(batches), time.monotonic()
        state = json.dumps(loader.state_dict())
        seconds, step = time.monotonic() - began, json.loads(state)["step"]
        saved.append((json.loads(state), seconds, before <= step <= len(batches) + 1))

    def until_done(action, seconds):
        def run():
            while len(saved) < count:
                time.sleep(chance.uniform(0, seconds))
                action()

        return run

    def retune():
        point = chance.choice(["after_decode", "after_augment", "after_batch"])
        loader.retune(chance.choice([1, 1.5, 2, 3.3]), at=point)

    def stall():
        daemon.call("PATCH", "/v1/streams/s", {"read_limit": 1})
        time.sleep(chance.uniform(0.05, 0.3))
        daemon.call("PATCH", "/v1/streams/s", {"read_limit": None})

    others = [until_done(save, 0.03), until_done(lambda: signal_main_thread(signal.SIGUSR1), 0.03)]
    others += [until_done(retune, 0.2), until_done(stall, 0.6)]
    with loader, handler(signal.SIGUSR1, save):
        with beside(*others):
            while len(saved) < count:
                batches.append(next_rows(loader))
                time.sleep(chance.uniform(0, 0.004))
        batches += [next_rows(loader) for _ in range(10)]
        return saved, batches, loader.state_dict()["retunes"]


def check_resumes(daemon, saved, batches, retunes):
    with daemon.loader("s") as loader:
        for state, _, counts_what_was_given in saved:
            assert counts_what_was_given
            loader.load_state_dict(state)
            # The run's later retunes were unknown, so it is the same up to the first of those.
            known, first = len(state["retunes"]), state["step"]
            assert state["retunes"] == retunes[:known]
            end = min([first + 8] + [each["step"] for each in retunes[known:]])
            assert end >= first
            assert [next_rows(loader) for _ in range(first, end)] == batches[first:end]


@KINDS
def test_states_from_random_moments_resume_exactly(daemon, train, kind):
    check_resumes(daemon, *save_at_random_moments(daemon, train, kind, 40, seed=1))


@pytest.mark.long
@pytest.mark.client_side
@pytest.mark.parametrize("order", ["global", "shards"])
@pytest.mark.parametrize("kind", ["numpy", "ahead"])
def test_a_thousand_states_are_prompt_and_resume_exactly(daemon, train, kind, order):
    settings = {**train, "order": order}
    if order == "shards":
        settings.update(epoch_steps=500, shuffle_buffer=50)
    saved, batches, retunes = save_at_random_moments(daemon, settings, kind, 1000, seed=2)
    slowest = max(seconds for _, seconds, _ in saved)
    print(f"{len(saved)} states, {len(retunes)} retunes, {len(batches)} steps: {slowest:.4f} s")
    assert len(retunes) > 20
    check_resumes(daemon, saved, batches, retunes)


def test_a_named_stream_in_use_says_that_its_files_have_changed(daemon, tmp_path):
    write_shard(tmp_path / "0.tar", labelled(8, (8, 8)))
    with daemon.loader("s", source=tmp_path, batch_size=4):
        write_shard(tmp_path / "1.tar", labelled(8, (8, 8)))
        with pytest.warns(UserWarning, match='files of the stream "s" have changed'):
            daemon.loader("s", source=tmp_path, batch_size=4).close()
    assert daemon.loader("s", source=tmp_path, batch_size=4).samples == 16
