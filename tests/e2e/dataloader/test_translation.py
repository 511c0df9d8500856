"""Known data sets and transforms: what runs in the daemon gives what Python would have given."""

import collections
import json
import random

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets, transforms
from torchvision.transforms import v2

from echod.torch import DataLoader
from harness import Daemon, picture
from own_code import epochs, frozen, run

pytestmark = [
    pytest.mark.client_side,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

NORMAL = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


@pytest.fixture(autouse=True)
def _in_daemon(daemon, monkeypatch):
    monkeypatch.setenv("ECHOD_DIR", str(daemon.folder))


def write_folder(root, count=43):
    for index in range(count):
        path = root / "bca"[index % 3] / f"{{{index}}}.{'png' if index % 5 else 'jpg'}"
        path.parent.mkdir(exist_ok=True, parents=True)
        picture(index, (40 + index % 7, 50 - index % 4)).save(path)
    return root


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("folder"))


def usual(*steps, t=transforms):
    return t.Compose([*steps, transforms.ToTensor(), t.Normalize(**NORMAL)])


def both(dataset, count=2, **arguments):
    got = []
    for kind in (data.DataLoader, DataLoader):
        torch.manual_seed(1)
        loader = kind(dataset, **{"batch_size": 8, **arguments})
        next(iter(loader))
        got.append([batch for _, batch in epochs(loader, count)])
    return *got, loader.explain()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"shuffle": True},
        {"shuffle": True, "drop_last": True, "num_workers": 2},
        {"sampler": data.DistributedSampler(range(43), 2, 1)},
        {"sampler": data.WeightedRandomSampler([1] * 43, 100)},
    ],
)
def test_an_image_folder_runs_in_the_daemon_in_the_samplers_order(root, arguments):
    dataset = datasets.ImageFolder(root, usual(transforms.CenterCrop(30)))
    theirs, ours, text = both(dataset, **arguments)
    assert "No Python worker is needed" in text
    assert frozen(ours) == frozen(theirs)
    assert all(images.is_contiguous() for images, _ in ours)


FLOATS = v2.ToDtype(torch.float16, scale=True)


@pytest.mark.parametrize(
    ("steps", "tolerance"),
    [
        ([v2.ToImage(), v2.CenterCrop(9), v2.RandomVerticalFlip(1), FLOATS], 0),
        ([v2.Pad([1, 2, 3, 4], 7), v2.CenterCrop([60, 20]), v2.PILToTensor()], 0),
        ([v2.CenterCrop(20), v2.RandomCrop([26, 24], [1, 2, 3, 4], fill=9), v2.PILToTensor()], 0),
        ([v2.CenterCrop(9), v2.ColorJitter((2, 2)), v2.RandomSolarize(99, 1), v2.ToImage()], 0),
        ([v2.CenterCrop(9), v2.RandomApply([v2.RandomRotation((90, 90))], 1), v2.ToImage()], 0),
        ([transforms.Resize(20), transforms.CenterCrop(16), transforms.PILToTensor()], 2),
        ([v2.Resize([9, 11], v2.InterpolationMode.BICUBIC), v2.PILToTensor()], 2),
    ],
)
def test_transforms_keep_their_meaning(root, steps, tolerance):
    subset = data.Subset(datasets.ImageFolder(root, v2.Compose(steps)), range(40, 0, -3))
    theirs, ours, text = both(subset, 1)
    assert "No Python worker is needed" in text
    for (want, labels), (images, own_labels) in zip(theirs, ours):
        assert (images.dtype, images.shape) == (want.dtype, want.shape)
        assert (images.float() - want.float()).abs().max() <= tolerance
        assert own_labels.equal(labels)


@pytest.mark.parametrize(
    "step",
    [
        "RandomResizedCrop(9)",
        "RandomCrop(9, 2, padding_mode='reflect')",
        "RandomHorizontalFlip()",
        "ColorJitter(0.4, 0.4, 0.4, 0.1)",
        "RandomGrayscale()",
        "GaussianBlur(3)",
        "RandAugment()",
        "TrivialAugmentWide()",
        "AutoAugment()",
        "RandomAffine(9, (0.1, 0.1), (0.9, 1.1), 5)",
    ],
)
@pytest.mark.parametrize("module", [transforms, v2])
def test_the_daemon_takes_what_is_translated(root, module, step):
    transform = usual(module.CenterCrop(20), eval(step, vars(module)), t=module)
    assert "No Python worker" in DataLoader(datasets.ImageFolder(root, transform), 8).explain()


class OwnCrop(transforms.CenterCrop):
    def forward(self, image):
        return super().forward(image).rotate(90)


class OwnFolder(datasets.ImageFolder):
    def __getitem__(self, index):
        return (*super().__getitem__(index), index)


CROP = transforms.CenterCrop(12)


@pytest.mark.parametrize(
    ("make", "in_daemon", "why"),
    [
        (lambda r: datasets.ImageFolder(r, usual(CROP, v2.RandomInvert(1))), True, "RandomInvert"),
        (lambda r: datasets.ImageFolder(r, usual(CROP), lambda n: n + 0.5), True, "ToTensor"),
        (lambda r: datasets.ImageFolder(r, usual(OwnCrop(12))), False, "OwnCrop"),
        (lambda r: datasets.ImageFolder(r, usual(v2.Pad(1), OwnCrop(9))), False, "one size"),
        (lambda r: datasets.ImageFolder(r, usual(CROP), loader=Image.open), False, "own"),
        (lambda r: OwnFolder(r, usual(CROP)), False, "OwnFolder.__getitem__"),
        (
            lambda r: datasets.ImageFolder(r, v2.Compose([v2.ToImage(), FLOATS, CROP])),
            False,
            "one size",
        ),
    ],
)
def test_the_rest_stays_in_python_and_explain_says_why(root, make, in_daemon, why):
    theirs, ours, text = both(make(root), 1, shuffle=True, num_workers=1)
    assert frozen(ours) == frozen(theirs)
    assert ("in the daemon: CenterCrop" in text) == in_daemon
    assert why in text


def test_pillow_takes_the_files_that_the_daemon_cannot_decode(tmp_path):
    dataset = datasets.ImageFolder(write_folder(tmp_path, 20), usual(CROP))
    picture(1, (30, 30)).save(dataset.samples[5][0], "TGA")
    picture(1, (30, 30)).save(dataset.samples[19][0], "PCX")
    for shuffle in (False, True):
        theirs, ours, text = both(dataset, 1, shuffle=shuffle)
        assert "No Python worker is needed" in text
        assert frozen(ours) == frozen(theirs)
    with open(dataset.samples[9][0], "wb") as file:
        file.write(b"not an image")
    with pytest.raises(Image.UnidentifiedImageError) as caught:
        list(DataLoader(dataset, 8))
    assert "sample 9" in caught.value.__notes__[0]


@pytest.mark.parametrize("rest", [[], [v2.RandomInvert()]])
def test_a_folder_echoes_and_resumes_through_a_restart(root, rest, tmp_path):
    def make(workers):
        transform = usual(transforms.RandomResizedCrop(16), *rest)
        arguments = {"echo": {"factor": 2, "buffer": 16}, "seed": 4, "runtime_dir": tmp_path}
        return DataLoader(
            datasets.ImageFolder(root, transform), 4, True, None, None, workers, **arguments
        )

    with Daemon(folder=tmp_path) as first:
        loader, uses = make(0), collections.defaultdict(list)
        whole = []
        for epoch, batch in epochs(loader, 4):
            whole.append((epoch, frozen(batch)))
            for index, image in zip(loader.latest.ids, batch[0]):
                uses[index].append(frozen(image))
        assert len(whole) == 44
        assert len(uses) == 43
        assert all(len(set(images)) == len(images) >= 2 for images in uses.values())
        assert loader.stats()["store"]["misses"] == 0

        loader = make(2)
        head = run(loader, 4, 15)
        state = json.loads(json.dumps(loader.state_dict()))
        loader = make(1)
        loader.load_state_dict(state)
        batches = epochs(loader, 3, first=1)
        head += [(epoch, frozen(batch)) for _, (epoch, batch) in zip(range(9), batches)]
        first.process.kill()
        first.process.wait()
    with Daemon(folder=tmp_path):
        assert head + [(epoch, frozen(batch)) for epoch, batch in batches] == whole


def test_a_transform_may_change_between_epochs(root):
    dataset = datasets.ImageFolder(root, usual(transforms.CenterCrop(8)))
    loader = DataLoader(dataset, 8, True, echo=2)
    for size in (8, 12):
        dataset.transform.transforms[0].size = (size, size)
        assert {images.shape[-1] for images, _ in loader} == {size}
    assert loader.stats()["factor"] == 2


def test_a_known_data_sets_transform_runs_for_each_use():
    transform = lambda image: np.array([np.asarray(image).sum(), random.random()])  # noqa: E731
    fake = datasets.FakeData(12, (3, 4, 4), transform=transform)
    dataset = data.ConcatDataset([data.Subset(fake, range(6)), data.Subset(fake, range(6, 12))])
    loader = DataLoader(dataset, 2, True, echo={"factor": 2, "buffer": 2})
    uses = collections.defaultdict(set)
    for _, (rows, _) in epochs(loader, 3):
        for index, (total, noise) in zip(loader.latest.ids.tolist(), rows.tolist()):
            assert total == dataset[index][0][0]
            uses[index].add(noise)
    assert all(len(noises) >= 2 for noises in uses.values())
    assert fake.transform is transform
    assert "An echo at after_decode redoes the transforms" in loader.explain()
    assert "exact copy" in DataLoader(range(9), 2, True).explain()
