"""Nothing but the data, the settings and the retunes may change a byte."""

import hashlib

import pytest

from harness import BUILD, CROP_AND_FLIP, POINTS, Daemon, digests, labelled, take, write_shards

FIELDS = {
    "image": {"as": "image"},
    "other": {"as": "image", "augment": [{"op": "random_resized_crop", "size": [70, 90]}, "flip"]},
    "grey": {"as": "image", "channels": 1},
    "label": {"as": "int"},
    "key": {"from": "__key__", "as": "text"},
}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    samples = labelled(150)
    samples[9][1]["jpg"] = samples[9][1]["jpg"][:-99]
    source = write_shards(tmp_path_factory.mktemp("data"), samples)
    return {"source": source, "batch_size": 6, "augment": CROP_AND_FLIP, "fields": FIELDS}


def run(daemon, settings, **own):
    """Goes through every point and both schedules."""
    with daemon.loader(**settings, **own, echo=2.5) as loader:
        for i, point in enumerate([*POINTS, "after_decode"]):
            schedule = "shuffle" if i == 5 else "spaced"
            loader.retune(2 + i % 3 * 1.5, at=point, schedule=schedule, step=25 * (i + 1))
        return digests(loader, 260), loader.stats()


pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")


@pytest.fixture(scope="module")
def reference(settings):
    with Daemon() as daemon:
        batches, stats = run(daemon, settings)
    assert stats["bad"] > 0
    assert stats["store"]["misses"] == 0
    return batches


@pytest.mark.parametrize("threads", [1, 7, 40])
def test_threads_change_nothing(settings, reference, threads):
    with Daemon("--threads", threads) as daemon:
        assert run(daemon, settings)[0] == reference


@pytest.mark.parametrize("memory", ["1M", "3M"])
def test_too_little_memory_changes_nothing(settings, reference, memory):
    with Daemon("--memory", memory) as daemon:
        batches, stats = run(daemon, settings)
    assert stats["store"]["misses"] > 0
    assert batches == reference


@pytest.mark.parametrize("cpu", ["scalar", "avx2", "avx512", "neon"])
def test_the_instruction_set_changes_nothing(daemon, settings, reference, cpu):
    best = daemon.call("GET", "/v1/status")["cpu"]
    if cpu not in ("scalar", best) and (cpu, best) != ("avx2", "avx512"):
        pytest.skip(f"this CPU lacks {cpu}")
    with Daemon(env={"ECHOD_CPU": cpu}) as chosen:
        assert chosen.call("GET", "/v1/status")["cpu"] == cpu
        assert run(chosen, settings)[0] == reference


@pytest.mark.parametrize(
    "how", [{"env": {"ECHOD_IO": "pread"}}, {"wrapper": [BUILD / "tests/e2e/without_io_uring"]}]
)
def test_pread_changes_nothing_and_is_chosen_where_io_uring_is_refused(settings, reference, how):
    with Daemon(**how) as daemon:
        assert daemon.call("GET", "/v1/status")["io"] == "pread"
        assert run(daemon, settings)[0] == reference


@pytest.mark.parametrize("memory", ["2M", "1G"])
def test_direct_delivery_changes_nothing(settings, reference, memory):
    with Daemon("--memory", memory) as daemon:
        assert run(daemon, settings, direct=True)[0] == reference


def test_a_read_limit_changes_nothing(daemon, settings, reference):
    assert run(daemon, settings, read_limit="5M")[0] == reference


def test_the_seed_changes_everything(daemon, settings, reference):
    assert not set(run(daemon, settings, seed=1)[0]) & set(reference)


def test_the_plan_is_the_one_that_earlier_runs_had(daemon, train):
    """Users' runs depend on this order. Pixels are left out, as they depend on Pillow's encoder."""
    with daemon.loader(**train, seed=42, echo=2.5, rank=1, world_size=2) as loader:
        loader.retune(4, at="after_batch", step=50)
        loader.retune(3, at="after_crop", schedule="shuffle", step=150)
        rows = [(batch.ids.tolist(), batch.uses.tolist()) for batch in take(loader, 400)]
    assert hashlib.sha256(repr(rows).encode()).hexdigest()[:16] == "f82cff263b608f81"
