"""What a release's echod.torch offered and gave: torch.json in its folder of tests/released.

Run as a program, this adds that file to the folder that test_released.py has written.
"""

import hashlib
import inspect
import json
import sys
from contextlib import closing
from pathlib import Path

import pytest
import torch

import echod.torch
from harness import Daemon

pytestmark = pytest.mark.client_side

RELEASES = sorted((Path(__file__).parent / "../../released").resolve().glob("*/"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)

CROP = [{"op": "random_resized_crop", "size": 16}, "flip"]
NORMAL = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.25, 0.3]}
RUNS = [
    {"augment": CROP, "dtype": "uint8", "echo": 2.5},
    {"augment": CROP, "echo": {"factor": 2, "at": "after_augment"}, "direct": True, **NORMAL},
    {"augment": CROP, "dtype": "bfloat16", "rank": 1, "world_size": 2, **NORMAL},
    {"augment": CROP, "dtype": "float16", "mean": 0.5, "std": 0.5, "transform": True},
    {"augment": "imagenet", "mode": "eval", "batch_size": 5},
    {"augment": "imagenet", "mode": "eval", "rank": 2, "world_size": 5},
]


def names():
    """The public members of each class, with each callable's arguments in order."""
    found = {}
    for name, kind in inspect.getmembers(echod.torch, inspect.isclass):
        if not name.startswith("_") and kind.__module__.startswith("echod.torch"):
            for member, value in inspect.getmembers(kind):
                if member in ("__init__", "__len__") or not member.startswith("_"):
                    arguments = inspect.isfunction(value) and inspect.signature(value).parameters
                    found[f"{name}.{member}"] = list(arguments or ())
    return found


def open_loader(daemon, release, run):
    settings = {"source": f"{release}/shards/*.tar", "batch_size": 3, "seed": 7, **run}
    settings["dtype"] = getattr(torch, run.get("dtype", "float32"))
    if run.get("transform"):
        settings["transform"] = lambda fields: (fields[0].flip(0), fields[1] + 1)
    return echod.torch.Loader(runtime_dir=daemon.folder, **settings)


def describe_epoch(loader):
    return [
        {
            "types": f"{type(batch).__name__} {batch[0].dtype} {batch[1].dtype}",
            "layout": f"{list(batch[0].shape)} {batch[0].stride()}",
            "pixels": hashlib.sha256(batch[0].float().numpy().tobytes()).hexdigest()[:16],
            "labels": str(batch[1].tolist()),
            "latest": f"{loader.latest.step} {loader.latest.ids} {loader.latest.uses}",
        }
        for batch in loader
    ]


def observe(loader):
    """All that a script sees of a loader in its third epoch."""
    loader.sampler.set_epoch(2)
    return {
        "lengths": [len(loader), len(loader.dataset), len(loader.sampler), loader.batch_size],
        "classes": loader.dataset.classes,
        "others": f"{loader.drop_last} {loader.device} {loader.dtype}",
        "epoch": describe_epoch(loader),
    }


def load(release):
    """With the two changes since 0.1.0 that the changelog lists, both for frameworks' sake."""
    kept = json.loads((release / "torch.json").read_text())
    for run in kept["runs"] if release.name == "0.1.0" else ():
        settings, seen = run["settings"], run["seen"]
        seen["others"] = seen["others"].replace(" None ", " ")  # batch_sampler, which is now one
        if settings.get("mode") == "eval":  # len(sampler) is now the longest rank's
            seen["lengths"][2] = -(-seen["lengths"][1] // settings.get("world_size", 1))
    return kept


@each_release
def test_its_names_remain(release):
    now = names()
    for name, arguments in load(release)["names"].items():
        assert [each for each in now[name] if each in arguments] == arguments, name


@each_release
def test_its_loaders_give_the_same_tensors_and_its_states_load(daemon, release):
    for run in load(release)["runs"]:
        with open_loader(daemon, release, run["settings"]) as loader:
            assert observe(loader) == run["seen"], run["settings"]
        with open_loader(daemon, release, run["settings"]) as loader:
            loader.load_state_dict(run["state"])
            assert describe_epoch(loader) == run["resumed"], run["settings"]


def add_noise(sample):
    return sample + torch.randint(1000, ()) * 1000


def open_data_loader(daemon):
    settings = {"shuffle": True, "seed": 7, "echo": 2.5, "per_use": add_noise}
    return echod.torch.DataLoader(range(50), 4, **settings, runtime_dir=daemon.folder)


def numbers(batches):
    return [str(batch.tolist()) for batch in batches]


@pytest.mark.parametrize("release", RELEASES[1:], ids=lambda path: path.name)
def test_its_data_loader_gives_the_same_batches_and_its_state_loads(daemon, release):
    kept = load(release)["data_loader"]
    with closing(open_data_loader(daemon)) as loader:
        assert numbers(loader) == kept["epoch"]
    with closing(open_data_loader(daemon)) as loader:
        loader.load_state_dict(kept["state"])
        assert numbers(loader) == kept["resumed"]


def write_torch_file(release):
    runs = []
    with Daemon() as daemon:
        for run in RUNS:
            with open_loader(daemon, release, run) as loader:
                seen = observe(loader)
                next(loader)
                state, resumed = loader.state_dict(), describe_epoch(loader)
            runs.append({"settings": run, "seen": seen, "state": state, "resumed": resumed})
        with closing(open_data_loader(daemon)) as loader:
            own = {"epoch": numbers(loader)}
            batches = iter(loader)
            next(batches)
            own |= {"state": loader.state_dict(), "resumed": numbers(batches)}
    kept = {"names": names(), "runs": runs, "data_loader": own}
    with (release / "torch.json").open("x") as file:
        print(json.dumps(kept, indent=1), file=file)


if __name__ == "__main__":
    write_torch_file(Path(sys.argv[1]).absolute())
