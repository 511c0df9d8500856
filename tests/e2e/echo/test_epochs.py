"""Epochs, ranks and evaluation."""

import os
import subprocess
import sys

import numpy as np
import pytest

import echod
from harness import CROP_AND_FLIP, POINTS, digest, digests, take


@pytest.fixture
def settings(small):
    return {"source": small, "batch_size": 10, "augment": CROP_AND_FLIP}


def ids_of(batches):
    return [sample for batch in batches for sample in batch.ids]


def test_at_factor_1_an_epoch_is_a_pass_in_a_new_order(daemon, settings):
    with daemon.loader(**settings) as loader:
        assert len(loader) == 20
        epochs = [list(loader) for _ in range(8)]
    assert [batch.step for epoch in epochs for batch in epoch] == list(range(160))
    orders = [ids_of(epoch) for epoch in epochs]
    assert all(len(set(order)) == 200 for order in orders)
    assert len({tuple(order) for order in orders}) == 8
    assert set().union(*orders) == set(range(203))


@pytest.mark.parametrize("point", POINTS)
def test_ranks_take_equal_steps_over_disjoint_parts_whatever_the_factor(daemon, settings, point):
    passes = []
    for rank in range(3):
        echo = {"factor": 2.5, "at": point}
        with daemon.loader(**settings, echo=echo, rank=rank, world_size=3) as loader:
            assert len(loader) == len(list(loader)) == 6
        with daemon.loader(**settings, echo=echo, rank=rank, world_size=3) as loader:
            fresh = np.concatenate([batch.ids[batch.uses == 0] for batch in take(loader, 50)])
        passes.append(fresh[:120].reshape(2, 60))
    assert [len(set(each)) for each in np.concatenate(passes, axis=1)] == [180, 180]


def test_a_loop_goes_on_to_the_next_epoch_boundary(daemon, settings):
    with daemon.loader(**settings, epoch_steps=7) as loader:
        take(loader, 3)
        assert [batch.step for batch in loader] == [3, 4, 5, 6]
        assert [batch.step for batch in loader] == list(range(7, 14))


@pytest.mark.parametrize("point", POINTS)
def test_set_epoch_gives_the_batches_of_an_unbroken_run(daemon, settings, point):
    with daemon.loader(**settings, echo={"factor": 2.5, "at": point}) as loader:
        loader.retune(4, step=30)
        unbroken = digests(loader, 80)
        for epoch in (1, 3, 0, 2):
            loader.set_epoch(epoch)
            first = digests(loader, 5)
            loader.set_epoch(epoch)
            assert first + [digest(batch) for batch in loader] == unbroken[20 * epoch :][:20]


def test_a_distant_epoch_is_reached(daemon, settings):
    with daemon.loader(**settings, echo=2) as loader:
        loader.set_epoch(5000)
        batch = next(loader)
    assert (batch.step, (batch.uses == 0).sum()) == (100_000, 5)


def test_each_evaluation_loop_starts_over_and_gives_every_sample_once(daemon, settings):
    with daemon.loader(**settings, mode="eval", echo=4) as loader:
        first = list(loader)
        next(iter(loader))
        second = list(loader)
    assert len(first) == len(loader) == 21
    assert ids_of(first) == ids_of(second) == list(range(203))
    assert not any(batch.uses.any() for batch in first)
    assert all(np.array_equal(a["image"], b["image"]) for a, b in zip(first, second))
    assert first[-1]["image"].shape == (3, 24, 24, 3)


@pytest.mark.parametrize(("world_size", "batch_size"), [(3, 10), (2, 101), (5, 300), (4, 1)])
def test_ranks_divide_an_evaluation_and_take_equal_steps(daemon, settings, world_size, batch_size):
    settings.update(mode="eval", batch_size=batch_size, world_size=world_size)
    for rank in range(world_size):
        with daemon.loader(**settings, rank=rank) as loader:
            batches = list(loader)
        assert len(batches) == -(-203 // (world_size * batch_size))
        assert ids_of(batches) == list(range(rank, 203, world_size))
        assert all(len(batch["image"]) == len(batch["label"]) for batch in batches)
        assert batch_size == 1 or all(len(batch.ids) for batch in batches)


@pytest.mark.parametrize(
    "variables",
    [
        {"RANK": "2", "WORLD_SIZE": "4", "MASTER_ADDR": "localhost", "MASTER_PORT": "29500"},
        {"SLURM_PROCID": "2", "SLURM_NTASKS": "4", "SLURM_JOB_ID": "77"},
        {
            **{"RANK": "2", "WORLD_SIZE": "4", "MASTER_ADDR": "localhost", "MASTER_PORT": "1"},
            **{"SLURM_PROCID": "0", "SLURM_NTASKS": "1"},
        },
    ],
)
def test_the_launcher_sets_rank_and_job(daemon, settings, monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with daemon.loader(**settings) as loader, daemon.loader(**settings, rank=0) as peer:
        assert (loader.rank, loader.world_size, len(loader)) == (2, 4, 5)
        assert loader.job == peer.job
        with pytest.raises(echod.Error, match="already has a rank 2"):
            daemon.loader(**settings)
    with daemon.loader(**settings, mode="eval") as whole:
        assert ids_of(whole) == list(range(203))
    with daemon.loader(**settings, mode="eval", world_size=4) as part:
        assert ids_of(part) == list(range(2, 203, 4))


def test_torch_distributed_sets_the_rank(daemon, settings, tmp_path):
    daemon.put("s", **settings)
    script = (
        "import sys, echod, torch.distributed as d\n"
        "d.init_process_group('gloo', sys.argv[1], rank=int(sys.argv[2]), world_size=2)\n"
        "loader = echod.Loader('s')\n"
        "print(loader.rank, loader.world_size, len(list(loader)))\n"
        "d.barrier()\n"
    )
    env = {**os.environ, "ECHOD_DIR": str(daemon.folder), "GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-c", script, f"file://{tmp_path}/meeting"]
    ranks = [subprocess.Popen([*command, rank], env=env, stdout=subprocess.PIPE) for rank in "01"]
    assert [rank.communicate()[0] for rank in ranks] == [b"0 2 10\n", b"1 2 10\n"]


def test_ranks_that_disagree_are_refused(daemon, settings):
    with daemon.loader(**settings, job="j", rank=0, world_size=2, echo=2):
        with pytest.raises(echod.Error, match=r"world_size: .* has 2 ranks, not 3"):
            daemon.loader(**settings, job="j", rank=1, world_size=3)
        with pytest.raises(echod.Error, match=r"echo: .* other settings"):
            daemon.loader(**settings, job="j", rank=1, world_size=2, echo=3)
        with pytest.raises(echod.Error, match="rank: 2 isn't below world_size"):
            daemon.loader(**settings, job="j", rank=2, world_size=2)
