"""With a state, or across a restart, the next batch is the one that would have come."""

import contextlib
import json
import shutil
import signal
import threading
from pathlib import Path

import numpy as np
import pytest

import echod
from harness import (
    CROP_AND_FLIP,
    POINTS,
    Daemon,
    digest,
    digests,
    labelled,
    take,
    wait_until,
    write_shards,
)


@pytest.mark.parametrize("schedule", ["spaced", "shuffle"])
@pytest.mark.parametrize("point", POINTS)
def test_a_state_resumes_on_another_daemon_with_its_retunes(train, point, schedule):
    echo = {"factor": 2.5, "at": point}
    with Daemon() as daemon, daemon.loader(**train, echo=echo) as loader:
        take(loader, 30)
        loader.retune(factor=3.3, schedule=schedule, buffer=40)
        take(loader, 25)
        loader.retune(factor=1.5, step=80)
        state = json.loads(json.dumps(loader.state_dict()))
        wanted = digests(loader, 60)
    assert state["step"] == 55
    with Daemon("--threads", 1) as daemon, daemon.loader(**train) as loader:
        take(loader, 3)
        loader.load_state_dict(state)
        assert loader.state_dict() == state
        assert digests(loader, 60) == wanted


def test_a_run_under_auto_resumes_and_stays_automatic(daemon, train):
    with daemon.loader(**train, echo="auto", read_limit="500K") as loader:
        wait_until(lambda: take(loader, 5) and loader.retunes())
        last = loader.retunes()[-1]["step"]
        loader.retune(factor=2, step=last + 400)
        state = {**loader.state_dict(), "step": loader.step - 5}
        wanted = [batch.ids.tolist() for batch in take(loader, 3)]
        loader.load_state_dict(state)
        assert [batch.ids.tolist() for batch in take(loader, 8)][5:] == wanted
        assert loader.stats()["jobs"][0]["auto"] == ["factor"]


def test_a_loaded_state_affects_its_own_job_alone(daemon, train):
    with daemon.loader(**train, echo=4) as first:
        state = first.state_dict()
    with daemon.loader(**train) as loader, daemon.loader(**train) as other:
        loader.load_state_dict(state)
        assert any(batch.uses.any() for batch in take(loader, 30))
        assert not any(batch.uses.any() for batch in take(other, 30))


def test_a_resumed_loop_ends_its_epoch_and_set_epoch_leaves_it_alone(daemon, small):
    settings = {"source": small, "batch_size": 8, "augment": CROP_AND_FLIP}
    with daemon.loader(**settings) as first, daemon.loader(**settings) as second:
        take(first, 30)
        second.load_state_dict(first.state_dict())
        second.set_epoch(1)
        assert [batch.step for batch in second] == list(range(30, 50))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 5}, "seed was 0 and is 5"),
        ({"batch_size": 4}, "batch_size was 8 and is 4"),
        ({"augment": CROP_AND_FLIP[:1]}, "augment was .*flip"),
        ({"mode": "eval"}, 'mode was "train" and is "eval"'),
        ({"fields": {"label": {"as": "int"}}}, "fields was"),
    ],
)
def test_other_settings_are_refused_with_what_differs(daemon, train, change, message):
    with daemon.loader(**train) as first, daemon.loader(**{**train, **change}) as second:
        take(first, 5)
        with pytest.raises(echod.Error, match=message):
            second.load_state_dict(first.state_dict())
        assert next(second).step == 0


def test_moved_data_resumes_and_other_data_does_not(daemon, tmp_path):
    def loader(name, samples=None):
        if samples:
            (tmp_path / name).mkdir()
            write_shards(tmp_path / name, samples)
        return daemon.loader(source=tmp_path / name, batch_size=4, augment=CROP_AND_FLIP, echo=2)

    with loader("old", labelled(40)) as first:
        take(first, 7)
        state, wanted = first.state_dict(), digests(first, 20)
    shutil.move(tmp_path / "old", tmp_path / "new")
    with loader("new") as moved:
        moved.load_state_dict(state)
        assert digests(moved, 20) == wanted
    with loader("more", labelled(41)) as more, pytest.raises(echod.Error, match="was 40 and is 41"):
        more.load_state_dict(state)
    with loader("reversed", labelled(40)[::-1]) as other, pytest.raises(echod.Error, match="names"):
        other.load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 99}, "version 99.*upgrade echod"),
        ({"version": None}, "isn't the state of an echod loader"),
        ({"step": -1}, "damaged"),
        ({"step": "x"}, "damaged"),
        ({"world_size": 10**6}, "damaged"),
        ({"origin": [9, 0, 0]}, "damaged"),
        ({"retunes": [{"factor": 2}]}, "has no step"),
        ({"retunes": [7]}, "has no step"),
        ({"echo": {"factor": 0}}, "factor"),
        ({"fingerprint": 3}, "other data or settings"),
    ],
)
def test_a_damaged_state_is_refused_and_changes_nothing(daemon, train, change, message):
    with daemon.loader(**train) as loader:
        take(loader, 3)
        with pytest.raises(echod.Error, match=message):
            loader.load_state_dict({**loader.state_dict(), **change})
        assert next(loader).step == 3


def test_a_version_1_state_gives_the_batches_that_it_always_did(daemon, tmp_path):
    saved = json.loads(
        (Path(__file__).parent / "../../released/0.1.0/resized-state.json").read_text()
    )
    source = write_shards(tmp_path, [(f"{i:04}", {"cls": b"%d" % i}) for i in range(500)])
    with daemon.loader(source=source, batch_size=6, seed=3, rank=1, world_size=2) as loader:
        loader.load_state_dict(saved["state"])
        assert [batch["label"].tolist() for batch in take(loader, 12)] == saved["labels"]


@contextlib.contextmanager
def ranks(daemon, count, settings, state=None, which=None):
    with contextlib.ExitStack() as stack:
        loaders = [
            stack.enter_context(daemon.loader(**settings, rank=r, world_size=count, job="j"))
            for r in which or range(count)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        yield loaders


def fresh_ids(loaders, steps):
    """Every rank's first read, then every rank's second, and so on."""
    each = [[b.ids[b.uses == 0] for b in take(loader, steps)] for loader in loaders]
    return np.stack([np.concatenate(ids) for ids in each]).T.ravel().tolist()


def test_one_ranks_state_serves_all_and_they_stay_one_job(daemon, train):
    with ranks(daemon, 3, train) as loaders:
        fresh_ids(loaders, 10)
        loaders[2].retune(factor=3)
        fresh_ids(loaders, 10)
        state, wanted = loaders[0].state_dict(), [digests(loader, 20) for loader in loaders]
    with ranks(daemon, 3, train, state) as loaders:
        assert [digests(loader, 20) for loader in loaders] == wanted
        assert len(loaders[0].stats()["jobs"]) == 1


@pytest.mark.parametrize("factor", [1, 2.5])
@pytest.mark.parametrize("steps", [1, 7, 11])
@pytest.mark.parametrize("count", [2, 3, 5])
def test_another_world_size_reads_the_rest_of_the_pass_once(daemon, small, count, steps, factor):
    settings = {"source": small, "batch_size": 4, "augment": CROP_AND_FLIP, "echo": factor}
    with ranks(daemon, 4, settings) as loaders:
        seen = fresh_ids(loaders, steps)
        state, elapsed = loaders[1].state_dict(), steps / len(loaders[0])
    with ranks(daemon, count, settings, state) as loaders:
        assert abs(loaders[0].step - elapsed * len(loaders[0])) <= 1
        rest = (203 - len(seen)) // (4 * count) * 4 * count
        again = loaders[0].state_dict()
        later = fresh_ids(loaders, 80)
    assert len(set(seen + later[:rest])) == len(seen) + rest > 203 - 4 * count
    with ranks(daemon, count, settings, again) as loaders:
        assert fresh_ids(loaders, 80) == later


def test_under_auto_one_machines_state_resumes_another(train):
    settings = {**train, "echo": "auto", "read_limit": "2M"}
    with Daemon() as here, Daemon() as there:
        with ranks(here, 2, settings, which=[0]) as (loader,):
            seen = []
            wait_until(lambda: seen.extend(fresh_ids([loader], 5)) or loader.retunes())
            seen += fresh_ids([loader], 10)
            state = loader.state_dict()
        with ranks(there, 2, {**train, "echo": "auto"}, which=[1]) as (loader,):
            loader.load_state_dict(state)
            assert loader.state_dict() == state
            batch = next(loader)
            assert batch.step == state["step"]
            assert not set(batch.ids) & set(seen[-100:])


@pytest.mark.parametrize("direct", [False, True])
@pytest.mark.parametrize("name", [None, "named"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_trainers_get_the_very_next_batch_from_a_restarted_daemon(
    train, tmp_path, how, name, direct
):
    settings = {
        **train,
        "name": name,
        "direct": direct,
        "echo": {"factor": 3, "at": "after_augment"},
    }

    def run(daemon, interruption):
        with ranks(daemon, 2, settings) as loaders:
            held = next(loaders[0])
            loaders[0].retune(factor=2, step=25)
            got = [digests(loader, 15) for loader in loaders]
            interruption()
            got += [digests(loader, 30) for loader in loaders]
            assert len(loaders[0].stats()["jobs"]) == 1
            return got, digest(held)

    with contextlib.ExitStack() as stack:
        daemon = stack.enter_context(Daemon(folder=tmp_path))
        later = threading.Timer(0.3, lambda: stack.enter_context(Daemon(folder=tmp_path)))

        def restart():
            daemon.process.send_signal(how)
            daemon.process.wait()
            later.start()

        assert run(daemon, lambda: None) == run(daemon, restart)
        later.join()


def test_a_state_is_saved_with_no_daemon_there(daemon, train):
    with daemon.loader(**train) as loader:
        take(loader, 4)
        loader.retune(factor=2)
        before = loader.state_dict()
        daemon.stop()
        assert loader.state_dict() == before


def test_data_that_changed_during_a_restart_is_an_error(tmp_path):
    settings = {"source": write_shards(tmp_path, labelled(40)), "augment": CROP_AND_FLIP}
    with Daemon(folder=tmp_path) as first:
        loader = first.loader(**settings, batch_size=4)
    write_shards(tmp_path, labelled(50))
    with Daemon(folder=tmp_path), loader, pytest.raises(echod.Error, match="was 40 and is 50"):
        take(loader, 10)
