"""echod.torch.DataLoader gives what torch's does, echoes exactly, and resumes exactly."""

import collections
import importlib
import itertools
import json
import pickle
import random

import numpy as np
import pytest
import torch
from torch.utils import data

import echod
from echod.torch import DataLoader
from harness import POINTS, Daemon, echoctl
from own_code import (
    Counting,
    Grouped,
    Made,
    Pair,
    Record,
    SizedCounting,
    Stateful,
    add_noise,
    draws,
    epochs,
    frozen,
    noisy,
    run,
)

pytestmark = [
    pytest.mark.client_side,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]


@pytest.fixture(autouse=True)
def _in_daemon(daemon, monkeypatch):
    monkeypatch.setenv("ECHOD_DIR", str(daemon.folder))


def pad(rows):
    return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True), [len(row) for row in rows]


def strided(index):
    whole = torch.arange(index, index + 60_000.0).view(20, 30, 100)
    return whole.permute(2, 0, 1), whole[::2, 3], whole.numpy().T, whole.bfloat16()[:0]


SAMPLES = [
    (lambda i: {"a": {"b": torch.full((2, 3), i), "c": [i, i / 2]}, "d": np.float32(i)}, None),
    (lambda i: Pair(i, np.full((4, 2), i / 2)), None),
    (lambda i: Record(i, torch.arange(i % 5, dtype=torch.bfloat16)), list),
    (lambda i: (f"text {i} é", b"\0" * (i % 3), i % 2 == 0), None),
    (lambda i: torch.arange(1 + i % 7), pad),
    (lambda i: (np.full((3, 2), i, np.uint8), np.array(i), np.zeros((0, 2))), None),
    (strided, None),
]


def orders(count, size, drop_last):
    """Each makes its arguments anew, since samplers have states."""
    batches = {"batch_size": size, "drop_last": drop_last}
    weights = [1 + i % 3 for i in range(count)]
    own = lambda: torch.Generator().manual_seed(5)  # noqa: E731
    return [
        lambda: batches,
        lambda: {**batches, "shuffle": True},
        lambda: {**batches, "shuffle": True, "generator": own()},
        lambda: {**batches, "sampler": data.SequentialSampler(range(count))},
        lambda: {**batches, "sampler": data.RandomSampler(range(count), True, count + 9)},
        lambda: {**batches, "sampler": data.SubsetRandomSampler(range(0, count, 2), own())},
        lambda: {**batches, "sampler": data.WeightedRandomSampler(weights, count)},
        lambda: {**batches, "sampler": data.DistributedSampler(range(count), 2, 1, seed=3)},
        lambda: {"batch_sampler": data.BatchSampler(data.RandomSampler(range(count)), size, False)},
        lambda: {"batch_sampler": [[0], [count - 1, 0], list(range(count))]},
        lambda: {"batch_size": None, "shuffle": True},
    ]


@pytest.mark.parametrize("seed", range(33))
def test_factor_1_gives_torchs_batches(seed):
    choose = random.Random(seed)
    count, size = choose.randint(1, 40), choose.choice([1, 2, 5, 8, 64])
    order = orders(count, size, choose.random() < 0.3)[seed % 11]
    make, collate = SAMPLES[seed % 7]
    kind = Made if order().get("batch_size", 1) is None else choose.choice([Made, Grouped])
    workers = choose.choice([0, 0, 1, 3])
    shared = {"num_workers": workers, "persistent_workers": workers > 0 and choose.random() < 0.5}
    if order().get("batch_size", 1) is not None:
        shared["collate_fn"] = collate
    got = []
    for loader_class in (data.DataLoader, DataLoader):
        torch.manual_seed(seed)
        loader = loader_class(kind(count, make), **order(), **shared)
        # RandomSampler draws from a generator at its end too, which torch reaches only by chance.
        head = run(loader, 1, None if "generator" in order() else 2)
        got.append((len(loader), head, run(loader, 2, first=1), frozen(torch.rand(1))))
    assert got[0] == got[1]


@pytest.mark.parametrize("workers", [0, 1, 3])
@pytest.mark.parametrize("arguments", [{"batch_size": 4, "drop_last": True}, {"batch_size": 5}, {}])
def test_an_iterable_gives_torchs_batches(workers, arguments):
    arguments = {"batch_size": None, "num_workers": workers, **arguments}
    ours, theirs = (kind(Counting(23), **arguments) for kind in (DataLoader, data.DataLoader))
    assert run(ours, 1, 2) + run(ours, 2) == run(theirs, 1, 2) + run(theirs, 2)


def test_an_epoch_may_be_empty_and_an_index_any_value():
    assert list(DataLoader([], 2)) == list(DataLoader([1], 2, True, drop_last=True)) == []
    loader = DataLoader({"a": 1, "b": 2}, 2, sampler=["b", "a"], num_workers=1)
    assert [batch.tolist() for batch in loader] == [[2, 1]]
    assert loader.latest.ids.tolist() == ["b", "a"]


def test_a_sampler_may_be_endless():
    sampler = iter(lambda: random.randrange(9), None)
    loader = DataLoader(range(9), 2, sampler=sampler, echo=2)
    assert sum(len(batch) for batch in itertools.islice(loader, 2500)) == 5000


def echoing(echo, workers=0, kind=Made, **more):
    torch.manual_seed(7)
    more = more if "sampler" in more or "batch_sampler" in more else {"shuffle": True, **more}
    more = more if "batch_sampler" in more else {"batch_size": 4, **more}
    return DataLoader(kind(50, noisy), num_workers=workers, echo=echo, per_use=add_noise, **more)


def rows_of(loader, count):
    """Each read's uses, by the random numbers that it was read with."""
    reads = collections.defaultdict(list)
    for _, batch in epochs(loader, count):
        assert batch["index"].tolist() == loader.latest.ids.tolist()
        for row, use in enumerate(loader.latest.uses):
            read = int(batch["index"][row]), *batch["read"][row].tolist()
            reads[read].append((use, tuple(batch["use"][row].tolist())))
    return reads


@pytest.mark.parametrize("at", POINTS)
def test_a_sample_is_made_once_and_used_factor_times(at):
    calls = []
    dataset = Made(48, lambda index: calls.append(index) or noisy(index))
    echo = {"factor": 3, "at": at, "buffer": 8}
    loader = DataLoader(dataset, 4, True, echo=echo, per_use=add_noise)
    reads = rows_of(loader, 6)
    assert sum(map(len, reads.values())) == 6 * 48
    assert calls == [index for index, *_ in reads]
    assert sorted(calls[:48]) == sorted(calls[48:96]) == list(range(48))
    for uses in list(reads.values())[:60]:
        assert [use for use, _ in uses] == [0, 1, 2]
        assert len({noise for _, noise in uses}) == (3 if at in POINTS[:2] else 1)
        assert all(0 < value < 1 for _, noise in uses for value in noise)
    stats = loader.stats()
    assert (stats["fresh"], stats["delivered"], stats["steps"]) == (len(calls), 288, 72)
    assert stats["store"]["misses"] == 0 < stats["store"]["hits"]


def test_a_batch_samplers_batches_stay_together():
    batches = [list(range(n, n + 1 + n % 3)) for n in range(0, 45, 3)]
    loader = echoing({"factor": 2, "buffer": 4}, batch_sampler=batches)
    got = [batch["index"].tolist() for _, batch in epochs(loader, 4)]
    assert all(batch in batches for batch in got)
    assert len(got) == 60
    assert got[:14].count(batches[0]) == 2


def test_a_sample_that_is_drawn_twice_is_augmented_twice():
    loader = DataLoader(Made(5, noisy), 4, sampler=[3] * 12)
    assert len({tuple(row.tolist()) for batch in loader for row in batch["read"]}) == 12


def test_an_evaluation_never_echoes():
    loader = DataLoader(range(10), 4, echo=3)
    with pytest.warns(UserWarning, match="echo has no effect"):
        assert torch.cat([*loader, *loader]).tolist() == [*range(10)] * 2
    with pytest.raises(echod.Error, match="never echoes"):
        loader.retune(2)


ECHOES = [
    1,
    {"factor": 2.5, "buffer": 8},
    {"factor": 3, "at": "after_augment"},
    {"factor": 2, "at": "after_batch", "buffer": 8},
    {"factor": 3, "schedule": "shuffle", "buffer": 0},
]


@pytest.mark.parametrize(("seed", "echo"), list(enumerate(ECHOES * 2)))
def test_workers_and_resumes_change_no_byte(seed, echo):
    choose = random.Random(seed)
    kind = (Made, Grouped)[seed % 2]
    sampler = lambda: {"sampler": data.DistributedSampler(range(50), 1, 0)} if seed % 3 else {}  # noqa: E731

    def make(workers):
        loader = echoing(echo, workers, kind, persistent_workers=False, **sampler())
        loader.retune(1.5, at="after_decode", step=30)
        return loader

    whole = run(make(0), 3)
    assert len(whole) == 39
    assert run(make(choose.choice([1, 3])), 3) == whole
    stop = choose.choice([13, choose.randint(1, 38)])
    first = make(choose.choice([0, 1, 3]))
    head = run(first, 3, stop)
    state = json.loads(json.dumps(first.state_dict()))
    second = echoing(1, choose.choice([0, 1, 3]), kind, **sampler())
    torch.manual_seed(seed + 100)
    second.load_state_dict(state)
    assert head + run(second, 3 - stop // 13, first=stop // 13) == whole


def test_generators_that_are_only_watched_give_the_same_numbers():
    """After many quick calls that draw nothing, `random` and NumPy aren't seeded each time."""
    late = lambda index: draws() if index % 700 == 699 else torch.zeros(3)  # noqa: E731
    random.seed(1)
    np.random.seed(1)
    lazy = torch.cat(list(DataLoader(Made(1400, late), 50, seed=1)))
    assert (random.random(), np.random.rand()) == (
        random.Random(1).random(),
        np.random.RandomState(1).rand(),
    )
    eager = torch.cat(list(DataLoader(Made(1400, lambda index: draws()), 50, seed=1)))
    assert lazy[699::700].equal(eager[699::700])


def test_one_ranks_state_serves_another():
    rank = lambda n: echoing(2, sampler=data.DistributedSampler(range(50), 2, n))  # noqa: E731
    zero, one = rank(0), rank(1)
    run(zero, 2, 9)
    state = zero.state_dict()
    state["run"]["rank"] = 1 - state["run"]["rank"]
    whole = run(rank(1), 3)
    one.load_state_dict(state)
    assert run(one, 1, first=1) == whole[9:14]


def test_other_states_are_refused():
    loader = echoing(2)
    head = run(loader, 1, 3)
    with pytest.raises(echod.Error, match="batch_size was 4 and is 5"):
        echoing(2, batch_size=5).load_state_dict(loader.state_dict())
    with pytest.raises(echod.Error, match="isn't the state"):
        loader.load_state_dict({"step": 3})
    other = echoing(2, sampler=range(50))
    other.load_state_dict(loader.state_dict())
    with pytest.raises(echod.Error, match="doesn't give the order"):
        next(iter(other))
    assert head == run(echoing(2), 1, 3)


@pytest.mark.parametrize("workers", [0, 3])
@pytest.mark.parametrize("kind", [Counting, SizedCounting, Stateful])
def test_an_iterable_echoes_and_resumes(kind, workers):
    def make():
        echo = {"factor": 2, "buffer": 8}
        dataset = kind(60, noisy)
        return DataLoader(dataset, 4, num_workers=workers, echo=echo, per_use=add_noise, seed=1)

    reads = rows_of_iterable(make(), 3)
    assert sorted(index for index, *_ in list(reads)[:60]) == list(range(60))
    assert all(len(set(uses)) == len(uses) == 2 for uses in list(reads.values())[:70])
    whole = run(make(), 2)
    assert kind is not SizedCounting or len(whole) == 30
    for stop in (3, 12)[workers > 0 :]:
        first, second = make(), make()
        head = run(first, 1, stop)
        second.load_state_dict(json.loads(json.dumps(first.state_dict())))
        assert head + run(second, 2) == whole


def test_the_epochs_after_a_resume_are_whole_for_a_hugging_face_iterable():
    datasets = importlib.import_module("datasets")  # slow, and only this test needs it
    rows = datasets.Dataset.from_dict({"id": list(range(24))})
    first, second = (DataLoader(rows.to_iterable_dataset(4), 4) for _ in range(2))
    whole = run(data.DataLoader(rows.to_iterable_dataset(4), 4), 2)
    head = run(first, 1, 3)
    second.load_state_dict(first.state_dict())
    assert head + run(second, 2) == whole


def rows_of_iterable(loader, count):
    reads = collections.defaultdict(list)
    for _, batch in epochs(loader, count):
        for index, read, use in zip(*(batch[key].tolist() for key in ("index", "read", "use"))):
            reads[(index, *read)].append(tuple(use))
    return reads


@pytest.mark.parametrize("workers", [0, 2])
def test_an_iterable_begins_to_echo_in_mid_pass(workers):
    loader = DataLoader(Stateful(200), 4, num_workers=workers)
    loader.retune(2, buffer=4, step=12)
    first = torch.cat(list(loader)).tolist()
    assert sorted(set(first)) == list(range(200))
    assert 300 < len(first) < 360


def test_an_iterable_stops_echoing_in_mid_pass_while_an_old_epoch_is_held():
    loader = DataLoader(Counting(200), 4, echo={"factor": 2, "buffer": 4})
    loader.retune(1, step=20)
    old = iter(loader)
    next(old)
    items = torch.cat(list(loader)).tolist()
    assert sorted(set(items)) == list(range(200))
    assert items[-100:] == list(range(100, 200))


def test_what_memory_lacks_is_made_again_and_an_iterable_is_held_back():
    large = lambda index: (index, torch.rand(100_000))  # noqa: E731
    arguments = {"batch_size": 2, "num_workers": 1, "seed": 3, "per_use": lambda s: s[1][:9] + s[0]}
    arguments["echo"] = {"factor": 3, "buffer": 100}
    roomy = run(DataLoader(Made(200, large), shuffle=True, **arguments), 1)
    with Daemon("--memory", "16M") as small:
        arguments["runtime_dir"] = small.folder
        loader = DataLoader(Made(200, large), shuffle=True, **arguments)
        for step, batch in enumerate(loader):
            assert (0, frozen(batch)) == roomy[step]
            assert step % 10 or loader.stats()["store"]["bytes"] <= 16 << 20
        assert loader.stats()["store"]["misses"] > 0
        loader.close()

        loader = DataLoader(Counting(200, large), **arguments)
        with pytest.warns(UserWarning, match="echo.buffer is now"):
            most = max(loader.stats()["store"]["bytes"] for _ in loader)
        assert 2 << 20 < most <= 16 << 20
        assert loader.stats()["store"]["misses"] == 0


def test_batches_in_hand_never_change():
    loader = DataLoader(Made(60, lambda i: torch.full((30_000,), i)), 2, num_workers=2)
    held = list(loader) + list(loader)
    loader.close()
    assert [batch[:, -1].tolist() for batch in held] == [[i, i + 1] for i in range(0, 60, 2)] * 2


@pytest.mark.parametrize("workers", [0, 1])
def test_two_epochs_may_run_at_once(workers):
    loader = DataLoader(range(9), 2, num_workers=workers)
    pairs = [(a.tolist(), b.tolist()) for a, b in zip(loader, loader)]
    assert pairs == [(batch.tolist(),) * 2 for batch in torch.arange(9).split(2)]


def about_worker(index):
    info = data.get_worker_info()
    return info.id, info.num_workers, info.dataset.mark, torch.get_num_threads()


def mark_worker(number):
    data.get_worker_info().dataset.mark += 10 + number


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_are_set_up_as_torch_does(persistent):
    dataset = Made(4, about_worker)
    arguments = {"num_workers": 2, "worker_init_fn": mark_worker, "persistent_workers": persistent}
    got = []
    for loader in (data.DataLoader(dataset, **arguments), DataLoader(dataset, **arguments)):
        for dataset.mark in (100, 200):
            got.append(run(loader, 1))
    assert got[:2] == got[2:]


@pytest.mark.parametrize("method", ["spawn", pytest.param("forkserver", marks=pytest.mark.long)])
def test_workers_need_no_fork(method):
    loader = pickle.loads(pickle.dumps(echoing(2, 1, multiprocessing_context=method)))
    assert run(loader, 1) == run(echoing(2), 1)


def test_batches_go_to_the_device():
    make = lambda i: {"pair": Pair(i, torch.ones(2)), "text": "a"}  # noqa: E731
    batch = next(iter(DataLoader(Made(4, make), 2, device="meta")))
    assert batch["pair"].half.is_meta
    assert batch["text"] == ["a", "a"]


def test_the_api_sees_and_retunes_it(daemon):
    loader = DataLoader(range(4000), 8, True, name="mine", num_workers=1)
    batches = iter(loader)
    next(batches)
    daemon.call("POST", "/v1/streams/mine/echo", {"factor": 2})
    assert sum(loader.latest.uses.sum() for _ in itertools.islice(batches, 100)) > 200
    stats = daemon.stats("mine")
    assert stats["factor"] == 2
    assert stats["stages"]["decode"]["samples"] >= stats["fresh"] > 0
    assert stats["jobs"][0]["max_factor"] == 2
    assert "mine" in echoctl("top", "--count=1", env={"ECHOD_DIR": str(daemon.folder)})
    assert daemon.curl("/v1/streams/mine/preview")[0] == 400
    with pytest.raises(echod.Error, match="is a Python data set"):
        daemon.loader("mine")
