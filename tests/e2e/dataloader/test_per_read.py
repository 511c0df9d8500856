"""`per_read` and `per_use` on streams that the daemon reads."""

import collections
import itertools

import numpy as np
import pytest
import torch
from torchvision import transforms

import echod
import echod.torch
from harness import CROP_AND_FLIP, labelled, write_shards
from own_code import add_noise, draws, frozen

pytestmark = pytest.mark.client_side

CLIPS = {"clip": {"from": "mp4", "as": "bytes"}, "label": {"from": "cls", "as": "int"}}


@pytest.fixture(autouse=True)
def _in_daemon(daemon, monkeypatch):
    monkeypatch.setenv("ECHOD_DIR", str(daemon.folder))


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    samples = [(f"{i:03}", {"mp4": b"x" * (i + 1), "cls": str(i).encode()}) for i in range(61)]
    return write_shards(tmp_path_factory.mktemp("clips"), samples)


def decode(sample):
    assert len(sample["clip"]) == sample["label"] + 1
    return {"index": sample["label"], "read": draws(), "use": torch.zeros(3)}


def take(loader, steps):
    return [frozen(next(loader)) for _ in range(steps)]


@pytest.mark.parametrize("order", ["global", "shards"])
def test_a_stream_is_decoded_once_for_each_read(clips, order):
    calls = []

    def make(workers, at="after_decode"):
        return echod.torch.Loader(
            source=clips,
            fields=CLIPS,
            order=order,
            batch_size=4,
            per_read=lambda sample: calls.append(sample["label"]) or decode(sample),
            per_use=add_noise,
            num_workers=workers,
            echo={"factor": 3, "buffer": 8, "at": at},
        )

    loader, uses, whole = make(0), collections.defaultdict(set), []
    for batch in itertools.chain(loader, loader):
        whole.append(frozen(batch))
        assert batch["index"].tolist() == loader.latest.ids.tolist()
        for read, use in zip(batch["read"].tolist(), batch["use"].tolist()):
            uses[tuple(read)].add(tuple(use))
    assert len(whole) == 30
    assert len(calls) == len(set(calls)) == len(uses) == loader.stats()["fresh"]
    assert all(len(noises) == 3 for noises in list(uses.values())[:25])
    assert take(make(1, "after_read"), 30) == whole

    first, second = make(3), make(1)
    head = take(first, 11)
    take(second, 2)
    second.load_state_dict(first.state_dict())
    assert head + take(second, 19) == whole
    second.set_epoch(0)
    assert take(second, 3) == whole[:3]


def test_an_evaluation_gives_each_sample_once(clips):
    loader = echod.torch.Loader(
        source=clips, fields=CLIPS, mode="eval", batch_size=8, per_read=decode, num_workers=2
    )
    next(iter(loader))
    loops = list(loader), list(loader)
    assert torch.cat([batch["index"] for batch in loops[0]]).tolist() == list(range(61))
    assert frozen(loops[0]) == frozen(loops[1])


def test_per_use_follows_the_daemons_augmentation(small):
    settings = {"source": small, "batch_size": 8, "augment": CROP_AND_FLIP, "echo": 2}
    own = lambda sample: (255 - sample["image"], sample["label"])  # noqa: E731
    loader = echod.torch.Loader(**settings, per_use=own, num_workers=1)
    for (images, labels), plain in zip(loader, echod.Loader(**settings)):
        assert np.array_equal(255 - images.numpy(), plain["image"])
        assert labels.tolist() == plain["label"].tolist()
    assert "redoes augment, per_use" in loader.explain()


def test_per_read_gets_images_at_their_own_sizes(tmp_path):
    samples = labelled(3, (20, 30)) + labelled(9, (44, 33))[3:]
    loader = echod.torch.Loader(
        source=write_shards(tmp_path, samples),
        mode="eval",
        per_read=lambda sample: sample["image"].shape,
        collate_fn=list,
    )
    assert list(loader) == [[(30, 20, 3)] * 3 + [(33, 44, 3)] * 6]


def test_augment_takes_a_torchvision_transform(small):
    settings = {"source": small, "batch_size": 8, "mode": "eval"}
    leading = [transforms.CenterCrop(12), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
    crop = [{"op": "center_crop", "size": 12}]
    want = next(echod.torch.Loader(**settings, augment=crop, mean=0.5, std=0.25))
    whole = echod.torch.Loader(**settings, augment=transforms.Compose(leading), num_workers=2)
    assert frozen(next(whole)) == frozen(want)
    partly = echod.torch.Loader(**settings, augment=transforms.Compose([*leading, torch.neg]))
    images, labels = next(partly)
    assert torch.allclose(-images, want[0], atol=1e-6)
    assert labels.equal(want[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"per_read": dict, "augment": CROP_AND_FLIP}, "can't augment what per_read returns"),
        ({"per_use": dict, "mean": 0.5}, "mean: per_read and per_use get uint8"),
    ],
)
def test_what_would_be_ignored_is_refused(small, settings, message):
    with pytest.raises(echod.Error, match=message):
        echod.torch.Loader(source=small, **settings)


def test_an_exception_names_the_sample(clips):
    loader = echod.torch.Loader(
        source=clips,
        fields=CLIPS,
        per_read=lambda s: 1 // (s["label"] - 7),
        num_workers=1,
        batch_size=61,
    )
    with pytest.raises(ZeroDivisionError, match="in per_read for sample 7"):
        next(loader)
