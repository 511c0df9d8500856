"""A transform's random draws and the training step's stay apart."""

import pytest
import torch

import echod.torch

pytestmark = pytest.mark.client_side


def noise(batch):
    return torch.rand(3).tolist()


def run(loader, steps, step_draws):
    """Returns what the transform gave, and what the steps drew."""
    torch.manual_seed(step_draws)
    return list(zip(*[(next(loader), torch.rand(step_draws).tolist()) for _ in range(steps)]))


@pytest.fixture
def make(daemon, train):
    settings = {**train, "runtime_dir": daemon.folder, "transform": noise}
    return lambda **more: echod.torch.Loader(**{**settings, **more})


def test_neither_changes_the_others_draws_and_a_resume_is_exact(make):
    with make(transform=None) as plain:
        _, steps_alone = run(plain, 10, 5)
    with make() as loader:
        given, steps = run(loader, 10, 5)
        state, (later, _) = loader.state_dict(), run(loader, 10, 5)
    assert steps == steps_alone
    assert len({tuple(values) for values in given + later}) == 20
    with make() as loader:
        assert run(loader, 10, 77)[0] == given
    with make() as loader:
        loader.load_state_dict(state)
        assert run(loader, 10, 77)[0] == later


def test_draws_differ_by_seed_and_rank_but_not_by_replica(make):
    place = {"rank": 0, "world_size": 2, "job": "j"}
    first, replica = make(**place, replica=0), make(**place, replica=1)
    others = make(**{**place, "rank": 1}), make(**place, seed=1)
    wanted = next(first)
    assert next(replica) == wanted
    assert all(next(other) != wanted for other in others)


def test_a_transform_may_seed_itself_to_treat_a_pair_alike(make):
    def paired(batch):
        seed = int(torch.randint(2**31, ()))
        return [torch.manual_seed(seed) and noise(batch) for _ in range(2)]

    with make(transform=paired) as loader:
        pairs, _ = run(loader, 5, 1)
    assert all(image == mask for image, mask in pairs)
    assert pairs[0] != pairs[1]
