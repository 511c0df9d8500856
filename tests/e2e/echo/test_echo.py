"""Exact counts, spacing, the insertion points and retunes, through the daemon."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest

import echod
from harness import POINTS, digests, take


def uses_by_read(batches):
    """For each read, the step and image of each use."""
    reads = defaultdict(list)
    for batch in batches:
        for sample, use, image, label in zip(batch.ids, batch.uses, batch["image"], batch["label"]):
            assert use == len(reads[sample])
            assert label == sample % 10
            reads[sample].append((batch.step, image))
    return reads


def drain(loader, steps=160):
    """Turns echoing off and takes what is still owed. Returns that step, and the batches."""
    step = loader.retune(1)
    batches = take(loader, steps)
    assert not any(batch.uses.any() for batch in batches[-10:])
    return step, batches


def echoes_of(daemon, train, point):
    with daemon.loader(**train, echo={"factor": 3, "at": point, "buffer": 32}) as loader:
        reads = uses_by_read(take(loader, 60))
    return [(uses[0][1], image) for uses in reads.values() for _, image in uses[1:]]


@pytest.mark.parametrize("schedule", ["spaced", "shuffle"])
@pytest.mark.parametrize("point", POINTS)
def test_a_read_is_used_factor_times(daemon, train, point, schedule):
    echo = {"factor": 2.5, "at": point, "buffer": 48, "schedule": schedule}
    with daemon.loader(**train, echo=echo) as loader:
        batches = take(loader, 120)
        end, rest = drain(loader)
        stats = loader.stats()
    reads = uses_by_read(batches + rest)
    counts = [len(uses) for uses in reads.values() if uses[0][0] < end]
    assert set(counts) == {2, 3}
    assert np.mean(counts) == pytest.approx(2.5, abs=0.03)
    assert {len(uses) for uses in reads.values() if uses[0][0] >= end} == {1}
    assert (stats["fresh"], stats["delivered"]) == (len(reads), 280 * 8)
    assert (stats["store"]["hits"], stats["store"]["misses"]) == (280 * 8 - len(reads), 0)


@pytest.mark.parametrize("point", POINTS)
def test_echoes_are_spaced_once_the_buffer_has_settled(daemon, train, point):
    buffer, settled = 160, 4 * 160 // 8
    with daemon.loader(**train, echo={"factor": 3, "at": point, "buffer": buffer}) as loader:
        batches = take(loader, settled + 90)
    assert all(len(set(batch.ids)) == 8 for batch in batches)
    fresh = [int((batch.uses == 0).sum()) for batch in batches[settled:]]
    assert set(fresh) == ({0, 8} if point == "after_batch" else {2, 3})
    assert sum(fresh) == pytest.approx(90 * 8 / 3, abs=8)
    for uses in uses_by_read(batches).values():
        for (before, _), (after, _) in itertools.pairwise(uses):
            assert after < settled or after - before >= buffer / (4 * 8)


def test_early_points_augment_each_use_anew_and_agree(daemon, train):
    pairs = echoes_of(daemon, train, "after_decode")
    assert not any(np.array_equal(first, echo) for first, echo in pairs)
    assert np.array_equal(pairs, echoes_of(daemon, train, "after_read"))


def test_after_crop_redoes_only_the_flip(daemon, train):
    pairs = echoes_of(daemon, train, "after_crop")
    same = [np.array_equal(first, echo) for first, echo in pairs]
    assert all(s or np.array_equal(first[:, ::-1], echo) for s, (first, echo) in zip(same, pairs))
    assert 0.35 < np.mean(same) < 0.65


@pytest.mark.parametrize("point", ["after_augment", "after_batch"])
def test_late_points_repeat_the_finished_sample(daemon, train, point):
    pairs = echoes_of(daemon, train, point)
    assert len(pairs) > 200
    assert all(np.array_equal(first, echo) for first, echo in pairs)


def test_a_point_that_the_stream_lacks_acts_as_the_next(daemon, train):
    train["augment"] = [{"op": "flip"}, {"op": "random_resized_crop", "size": 16}]
    assert all(np.array_equal(*pair) for pair in echoes_of(daemon, train, "after_crop"))


@pytest.mark.parametrize(
    ("point", "decodes", "augments"),
    [("after_read", 4, 4), ("after_decode", 1, 4), ("after_crop", 1, 1), ("after_augment", 1, 1)],
)
def test_each_point_saves_the_work_before_it(daemon, train, point, decodes, augments):
    with daemon.loader(**train, echo={"factor": 4, "at": point, "buffer": 64}) as loader:
        take(loader, 600)
        stats = loader.stats()
    work = {name: stage["samples"] / (600 * 8 / 4) for name, stage in stats["stages"].items()}
    assert work["decode"] == pytest.approx(decodes, rel=0.1)
    assert work["augment"] == pytest.approx(augments, rel=0.1)
    assert work["read"] < 1.3  # with the read-ahead


def test_curl_changes_factor_and_point_within_8_steps(daemon, train):
    daemon.put("train", **train)
    with daemon.loader("train") as loader:
        batches = take(loader, 20)
        body = '{"factor": 3, "at": "after_augment"}'
        status, reply = daemon.curl("/v1/streams/train/echo", "-d", body)
        batches += take(loader, 40)
    assert (status, reply["factor"], reply["at"]) == (200, 3, "after_augment")
    first_echo = next(batch.step for batch in batches if batch.uses.any())
    assert 20 <= reply["jobs"][0]["step"] < first_echo < 28
    for uses in uses_by_read(batches).values():
        assert all(np.array_equal(uses[0][1], image) for _, image in uses)
    with daemon.loader("train") as later:
        assert later.stats()["factor"] == 3


@pytest.mark.parametrize("seed", range(3))
def test_a_retune_loses_and_adds_no_use(daemon, train, seed):
    random = np.random.default_rng(seed)
    terms, batches = {0: (1, "after_decode")}, []
    with daemon.loader(**train) as loader:
        for _ in range(10):
            factor, point = random.choice([1, 1.5, 2, 3.25, 6]), random.choice(POINTS[:4])
            step = loader.retune(factor, at=point, buffer=random.integers(0, 80))
            terms[step] = (factor, point)
            batches += take(loader, random.integers(0, 30))
        end, rest = drain(loader)
    terms[end] = (1, None)
    for uses in uses_by_read(batches + rest).values():
        factor, point = terms[max(step for step in terms if step <= uses[0][0])]
        assert len(uses) in (math.floor(factor), math.ceil(factor))
        if len(uses) > 1 and point != "after_crop":
            assert np.array_equal(uses[0][1], uses[1][1]) == (point == "after_augment")


@pytest.mark.parametrize("change", [{"at": "after_batch"}, {"schedule": "shuffle"}])
def test_a_new_regime_first_pays_the_echoes_owed(daemon, train, change):
    with daemon.loader(**train, echo={"factor": 3, "buffer": 40}) as loader:
        batches = take(loader, 50)
        loader.retune(**change)
        batches += take(loader, 70)
        loader.retune(at="after_decode", schedule="spaced")
        batches += take(loader, 70)
        end, rest = drain(loader)
    reads = uses_by_read(batches + rest).values()
    assert {len(uses) for uses in reads if uses[0][0] < end} == {3}


def test_the_papers_batch_echoing_repeats_each_batch_in_a_row(daemon, train):
    echo = {"factor": 3, "at": "after_batch", "schedule": "shuffle", "buffer": 0}
    with daemon.loader(**train, echo=echo) as loader:
        batches = take(loader, 12)
    for batch in batches:
        assert np.array_equal(batch["image"], batches[batch.step // 3 * 3]["image"])
        assert set(batch.uses) == {batch.step % 3}


def test_a_loaders_echo_and_retunes_affect_its_own_job_alone(daemon, train):
    with daemon.loader("s", **train, echo=2) as own, daemon.loader("s") as other:
        own.retune(4)
        assert any(batch.uses.max() == 3 for batch in take(own, 60))
        assert not any(batch.uses.any() for batch in take(other, 20))
        assert (own.stats()["factor"], other.stats()["factor"]) == (4, 1)
    assert daemon.call("GET", "/v1/streams/s/echo")["factor"] == 1


def test_a_step_named_in_advance_gives_the_same_batches_whenever_it_is_asked(daemon, train):
    runs = []
    for asked_at in (0, 25):
        with daemon.loader(**train) as loader:
            runs.append(digests(loader, asked_at))
            assert loader.retune(3, step=30) == 30
            runs[-1] += digests(loader, 60 - asked_at)
            with pytest.raises(echod.Error, match=r"step: .* has passed 50"):
                loader.retune(2, step=50)
            assert [retune["step"] for retune in loader.retunes()] == [30]
    assert runs[0] == runs[1]


def test_a_retune_reaches_all_ranks_of_a_job_at_one_step(daemon, train):
    ranks = [daemon.loader(**train, rank=rank, world_size=2, job="run") for rank in (0, 1)]
    ahead = take(ranks[0], 9)
    ranks[1].retune(2)
    runs = [ahead + take(ranks[0], 21), take(ranks[1], 30)]
    assert any(batch.uses.any() for batch in runs[1])
    assert all(np.array_equal(a.uses, b.uses) for a, b in zip(*runs))
