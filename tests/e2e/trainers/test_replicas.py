"""Replicas get the same bytes, or a message. Two daemons stand for two machines."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

import echod
from harness import Daemon, digests, take

SLOW = {"echo": "auto", "read_limit": "4M"}

# Each process waits for a line before it starts, so that all have attached by then.
TRAINER = """
import json, sys, echod
from harness import digests
with echod.Loader(**json.loads(sys.argv[1])) as loader:
    print(flush=True)
    for line in sys.stdin:
        print(json.dumps(digests(loader, int(line))), flush=True)
"""


@contextlib.contextmanager
def processes(daemon, places, settings):
    """Yields a function that has each process take some steps, and returns their digests."""
    env = {**os.environ, "ECHOD_DIR": str(daemon.folder), "MASTER_ADDR": "h", "MASTER_PORT": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with contextlib.ExitStack() as stack:
        running = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-c", TRAINER, json.dumps({**settings, **place})], **pipes
                )
            )
            for place in places
        ]
        assert all(process.stdout.readline() for process in running)

        def advance(*steps):
            for process, count in zip(running, steps):
                print(count, file=process.stdin, flush=True)
            return [json.loads(process.stdout.readline()) for process in running]

        yield advance


def replica(daemon, number, settings):
    return daemon.loader(**settings, rank=0, world_size=1, replica=number, job="j")


@pytest.mark.parametrize("order", ["global", "shards"])
def test_replicas_get_the_same_bytes_through_every_retune(daemon, train, order):
    daemon.put("s", **train, **SLOW, order=order, shuffle_buffer=32)
    places = [{"rank": r, "world_size": 2, "replica": n} for r in (0, 1) for n in (0, 1)]
    seen = [[], [], [], []]
    with processes(daemon, places, {"name": "s"}) as advance:

        def run(*steps):
            for so_far, more in zip(seen, advance(*steps)):
                so_far += more

        run(6, 0, 0, 3)  # as the stages of a pipeline, they are some steps apart
        while not daemon.stats("s")["jobs"][0]["retunes"]:
            run(*[20] * 4)
        daemon.call("POST", "/v1/streams/s/echo", {"factor": 2.5, "at": "after_augment"})
        run(30, 36, 36, 33)
        stats = daemon.stats("s")
    assert seen[0] == seen[1]
    assert seen[2] == seen[3]
    assert not set(seen[0]) & set(seen[2])
    assert len(stats["jobs"]) == 1
    assert sorted(each["replica"] for each in stats["trainers"]) == [0, 0, 1, 1]


def test_a_retune_spares_the_steps_of_a_replica_that_has_left(daemon, train):
    with replica(daemon, 1, train) as behind:
        with replica(daemon, 0, train) as ahead:
            wanted = digests(ahead, 40)
        assert behind.retune(3) == 40
        assert digests(behind, 40) == wanted


def test_one_state_resumes_all_replicas_and_two_are_refused(daemon, train):
    with replica(daemon, 0, train) as first, replica(daemon, 1, train) as second:
        take(first, 5)
        earlier = first.state_dict()
        first.retune(2, step=20)
        state, wanted = first.state_dict(), digests(first, 50)
        for loader in (second, first):
            loader.load_state_dict(state)
        assert digests(first, 50) == digests(second, 50) == wanted
        second.load_state_dict(earlier)
        with pytest.raises(echod.Error, match="have not loaded the same state"):
            take(second, 50)


def test_replicas_on_two_machines_agree_where_retunes_name_their_step(train):
    with (
        Daemon() as here,
        Daemon("--threads", 1) as there,
        replica(here, 0, {**train, "echo": 2}) as first,
        replica(there, 1, {**train, "echo": 2}) as second,
    ):
        assert digests(first, 40) == digests(second, 40)
        with pytest.raises(echod.Error, match="has to name one step on all machines"):
            second.retune(3)
        assert first.retune(3, step=50) == second.retune(3, step=50)
        assert digests(first, 40) == digests(second, 40)


def test_auto_is_refused_for_replicas_on_two_machines_before_it_acts(train):
    with Daemon() as there, replica(there, 1, {**train, **SLOW}) as second:
        with pytest.raises(echod.Error, match=r"but not replica 0\. Under auto"):
            take(second, 60)
        assert "from step" not in there.log


def test_replicas_each_get_their_ranks_whole_evaluation(daemon, small, train):
    settings = {**train, "source": small, "mode": "eval", "rank": 1, "world_size": 2, "job": "j"}
    with daemon.loader(**settings, replica=0) as first, daemon.loader(**settings, replica=1) as two:
        for loader in (first, two):
            assert [i for batch in loader for i in batch.ids] == list(range(1, 203, 2))


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ({"replica": 1, "job": "j"}, "pass the data-parallel rank and world_size"),
        ({"replica": 1, "rank": 0, "world_size": "auto"}, "pass the data-parallel rank"),
        ({"replica": -1, "rank": 0, "world_size": 1}, "replica: want a whole number"),
        ({"replica": 1, "rank": 0, "world_size": 1}, "give all its replicas the same name"),
        ({"replica": 0, "rank": 0, "world_size": 1, "job": "j"}, "another replica than 0"),
    ],
)
def test_a_replica_that_could_get_other_batches_is_refused(daemon, train, place, message):
    with replica(daemon, 0, train), pytest.raises(echod.Error, match=message):
        daemon.loader(**train, **place)
