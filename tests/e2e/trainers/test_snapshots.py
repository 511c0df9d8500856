"""A state from late in a run holds a snapshot of the schedule, so that a resume replays little."""

import base64

import pytest

import echod
from harness import digests, take

FAR = 40_000  # steps: past the first snapshot


@pytest.fixture
def settings(large):
    fields = {"label": {"as": "int"}}
    return {"source": large, "batch_size": 128, "fields": fields, "echo": {"factor": 2.5}}


def state_far_on(loader):
    loader.retune(3, schedule="shuffle", step=1000)
    loader.load_state_dict({**loader.state_dict(), "step": FAR})
    take(loader, 140)
    return loader.state_dict()


def without_snapshot(state):
    return {key: value for key, value in state.items() if key != "schedule"}


@pytest.mark.parametrize("world_size", [1, 3])
def test_a_snapshot_changes_no_batch(daemon, settings, world_size):
    with daemon.loader(**settings) as loader:
        state = state_far_on(loader)
        unbroken = digests(loader, 5)
    assert state["schedule"]["step"] == FAR
    results = []
    for each in (state, without_snapshot(state)):
        with daemon.loader(**settings, rank=0, world_size=world_size) as loader:
            loader.load_state_dict(each)
            results.append(digests(loader, 5))
    assert results[0] == results[1]
    assert (results[0] == unbroken) == (world_size == 1)


def test_a_resume_starts_from_the_snapshot(daemon, settings):
    """No replay from step 0 could get this far."""
    with daemon.loader(**settings) as loader:
        state = state_far_on(loader)
        later = 10**12
        state["step"] += later
        state["schedule"]["step"] += later
        loader.load_state_dict(state)
        assert next(loader).step == state["step"]
        assert loader.state_dict()["schedule"] == state["schedule"]


def test_a_retune_before_the_snapshot_makes_it_void(daemon, settings):
    with daemon.loader(**settings) as loader:
        state = state_far_on(loader)
        state["retunes"].append({"factor": 2, "step": 2000})
        results = []
        for each in (state, without_snapshot(state)):
            loader.load_state_dict(each)
            results.append(digests(loader, 5))
    assert results[0] == results[1]


def test_a_damaged_snapshot_is_refused_with_a_way_on(daemon, settings):
    with daemon.loader(**settings) as loader:
        state = state_far_on(loader)
        data = base64.b64decode(state["schedule"]["data"])
        for damaged in (base64.b64encode(data[:-9]).decode(), "", 7):
            with pytest.raises(echod.Error, match=r'"schedule" is damaged.*without that key'):
                loader.load_state_dict(
                    {**state, "schedule": {**state["schedule"], "data": damaged}}
                )
        assert next(loader).step == state["step"]
