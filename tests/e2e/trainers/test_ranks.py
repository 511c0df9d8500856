"""A loader's rank is right, or it is refused."""

import contextlib
import ctypes
import sys
import threading
import types

import pytest

import echod
from harness import digests, take

SBATCH = {"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"}


@pytest.fixture
def launch(monkeypatch):
    return lambda variables: [monkeypatch.setenv(*pair) for pair in variables.items()]


@pytest.fixture
def group(monkeypatch):
    """Stands in for init_process_group. tests/e2e/pytorch has the real launchers."""

    def initialise(rank, world_size):
        monkeypatch.setenv("MASTER_ADDR", "localhost")
        monkeypatch.setenv("MASTER_PORT", "1")
        answers = {"is_available": True, "is_initialized": True}
        answers |= {"get_rank": rank, "get_world_size": world_size}
        module = types.SimpleNamespace(**{k: lambda v=v: v for k, v in answers.items()})
        store = types.SimpleNamespace(set=lambda key, value: None, check=lambda keys: False)
        module.distributed_c10d = types.SimpleNamespace(_get_default_store=lambda: store)
        monkeypatch.setitem(sys.modules, "torch.distributed", module)

    return initialise


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        (SBATCH, (0, 1)),
        ({**SBATCH, "SLURM_STEP_ID": "4294967290"}, (0, 1)),  # salloc's shell
        ({**SBATCH, "SLURM_STEP_ID": "0", "SLURM_PTY_PORT": "1"}, (0, 1)),  # srun --pty bash
        ({**SBATCH, "SLURM_STEP_ID": "0"}, (0, 8)),
        ({**SBATCH, "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2"}, (0, 2)),
        ({**SBATCH, **MPI}, (1, 3)),
        ({**MPI, "RANK": "4", "WORLD_SIZE": "6"}, (4, 6)),
        ({"PMI_RANK": "2", "PMI_SIZE": "5"}, (2, 5)),
        ({"MV2_COMM_WORLD_RANK": "2", "MV2_COMM_WORLD_SIZE": "5"}, (2, 5)),
    ],
)
def test_variables_give_the_place(daemon, train, launch, variables, place):
    launch(variables)
    with daemon.loader(**train) as loader:
        assert (loader.rank, loader.world_size) == place
    with daemon.loader(**train, mode="eval", world_size="auto") as loader:
        assert (loader.rank, loader.world_size) == place


@pytest.mark.parametrize(
    ("variables", "given", "message"),
    [
        ({}, {"world_size": 4}, "world_size is 4, but no launcher"),
        (SBATCH, {"world_size": 8}, "world_size is 8, but no launcher"),
        (MPI, {"world_size": 4}, "world_size is 4, but the launcher has started 3"),
        ({"WORLD_SIZE": "2"}, {}, "WORLD_SIZE is set, but RANK isn't"),
    ],
)
def test_no_batch_is_given_with_an_unknown_rank(daemon, train, launch, variables, given, message):
    launch(variables)
    with daemon.loader(**train, **given) as loader, pytest.raises(echod.Error, match=message):
        next(loader)


def test_the_c_library_refuses_a_world_size_with_no_rank(daemon, train):
    daemon.put("s", **train)
    options = echod._native.Options(
        ctypes.sizeof(echod._native.Options),
        bytes(daemon.folder),
        rank=-1,
        world_size=4,
        replica=-1,
    )
    with pytest.raises(echod.Error, match="world_size is 4, but no launcher"):
        echod._native.check(echod._native.attach(b"s", options, ctypes.c_void_p()))


@pytest.mark.parametrize("given", [{}, {"world_size": 3}])
def test_what_was_done_before_the_group_holds_at_the_real_rank(daemon, train, group, given):
    with daemon.loader(**train, rank=2, world_size=3, echo=2.5) as reference:
        take(reference, 20)
        state = reference.state_dict()
        reference.retune(4, step=70)
        wanted = digests(reference, 70)
    with daemon.loader(**train, **given) as loader:
        loader.load_state_dict(state)
        loader.retune(4, step=70)
        loader.set_epoch(0)
        group(2, 3)
        assert (len(loader), loader.rank) == (250, 2)
        assert digests(loader, 70) == wanted
        assert len(loader.stats()["trainers"]) == 1


def test_a_group_that_contradicts_batches_already_given_is_refused(daemon, train, group):
    with contextlib.ExitStack() as stack:
        guessed, alone, given, whole = (
            stack.enter_context(daemon.loader(**train, **each))
            for each in ({}, {"world_size": 1}, {"rank": 0, "world_size": 5}, {"mode": "eval"})
        )
        for loader in (guessed, alone, given, whole):
            next(loader)
        group(1, 2)
        assert [next(loader).step for loader in (alone, given, whole)] == [1, 1, 1]
        with pytest.raises(echod.Error, match=r"as rank 0 of 1, but .* rank 1 of 2"):
            next(guessed)
        assert guessed.state_dict()["step"] == 1


def test_a_rank_waits_for_its_named_jobs_first_process_to_move(daemon, train, group):
    first = daemon.loader(**train, job="j")
    with daemon.loader(**train, job="j", world_size=2) as second:
        group(1, 2)
        threading.Timer(0.2, first.close).start()
        assert (second.rank, second.job) == (1, "j")
