"""The operations that pick among many changes, against torchvision's and timm's own classes."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from scipy.stats import chi2_contingency, ks_2samp
from timm.data import rand_augment_transform
from timm.data.transforms_factory import transforms_imagenet_train
from torchvision import transforms as T
from torchvision.transforms.autoaugment import _apply_op

from harness import encode, picture, write_shard

IMAGE = picture(5, (40, 34)).point(lambda level: level * 7 // 8 + 9)
FILL = (124, 116, 104)


@pytest.fixture
def run(daemon, tmp_path):
    members = {"png": encode(IMAGE, "PNG")}
    shard = write_shard(tmp_path / "a.tar", [(f"{i}", members) for i in range(100)])

    def results(*ops, count):
        with daemon.loader(source=shard, augment=ops, batch_size=100) as loader:
            return np.concatenate([next(loader)["image"].copy() for _ in range(count // 100)])

    return results


@pytest.fixture(autouse=True)
def _seeded():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def assert_same_results(got, wanted):
    """Each of ours is within 1 of one of theirs, and each of theirs comes as often."""
    kinds = list({np.asarray(each).tobytes() for each in wanted})
    table = np.array([np.frombuffer(kind, "u1") for kind in kinds]).astype("i2")
    counts = np.zeros((2, len(kinds)))
    for side, images in enumerate((got, wanted)):
        for image, count in Counter(np.asarray(each).tobytes() for each in images).items():
            distances = np.abs(table - np.frombuffer(image, "u1")).max(1)
            assert distances.min() <= 1
            counts[side, np.argmax(distances <= 1)] += count
    assert chi2_contingency(counts[:, counts.any(0)]).pvalue > 1e-3


def changed(image, name, level):
    return _apply_op(image, name, level, T.InterpolationMode.NEAREST, list(FILL))


@pytest.mark.parametrize("bins", [4, pytest.param(31, marks=pytest.mark.long)])
def test_trivial_augment(run, bins):
    wanted = []
    for name, (levels, signed) in T.TrivialAugmentWide()._augmentation_space(bins).items():
        for level in levels.expand(bins).tolist():
            wanted += [changed(IMAGE, name, sign * level) for sign in (1, -1 if signed else 1)]
    op = {"op": "trivial_augment", "num_magnitude_bins": bins, "fill": FILL}
    assert_same_results(run(op, count=500 * bins), wanted * 20)


@pytest.mark.parametrize("policy", ["imagenet", "cifar10", "svhn"])
def test_auto_augment(run, policy):
    reference = T.AutoAugment(T.AutoAugmentPolicy(policy))
    space = reference._augmentation_space(10, IMAGE.size[::-1])

    def outcomes(images, name, chance, index):
        """Twenty for each image, in their true shares."""
        levels, signed = space[name]
        level, made = 0 if index is None else float(levels[index]), round(chance * 10)
        for image, count in images:
            yield image, count * 2 * (10 - made)
            for sign in (1, -1 if signed else 1):
                yield changed(image, name, sign * level), count * made

    wanted = []
    for first, second in reference.policies:
        for image, count in outcomes(outcomes([(IMAGE, 1)], *first), *second):
            wanted += [np.asarray(image)] * count
    op = {"op": "auto_augment", "policy": policy, "fill": FILL}
    assert_same_results(run(op, count=3000), wanted)


@pytest.mark.parametrize(
    "config", ["rand-m9-n1-inc1", "rand-m4-n1-p1", "rand-m17-mmax20-n1-inc1", "rand-n1-p1-tweights"]
)
def test_timm_rand_augment(run, config):
    reference = rand_augment_transform(config, {"img_mean": FILL})
    wanted = [reference(IMAGE) for _ in range(3000)]
    assert_same_results(run({"op": "timm_rand_augment", "config": config}, count=2000), wanted)


def summaries(images):
    """Numbers that crops, warps, colours and erasing each move."""
    images = np.array(images, float)
    filled = (images == FILL).all(-1).mean((1, 2))
    rough = np.abs(np.diff(images, axis=2)).mean((1, 2, 3))
    return np.stack([images.mean((1, 2, 3)), images.std((1, 2, 3)), filled, rough], 1)


@pytest.mark.parametrize(
    "config",
    ["rand-m9-mstd0.5-inc1", pytest.param("rand-m6-mstd101-n3-p0.8", marks=pytest.mark.long)],
)
def test_timms_recipe_has_timms_distribution(run, config):
    reference = transforms_imagenet_train(32, auto_augment=config, re_prob=0.25, re_mode="pixel")
    mean, std = (
        value[:, None, None]
        for value in vars(reference.transforms[-2]).values()
        if torch.is_tensor(value)
    )
    wanted = [
        ((reference(IMAGE) * std + mean) * 255).round().clip(0, 255).permute(1, 2, 0).numpy()
        for _ in range(1500)
    ]
    got = run(
        {"op": "random_resized_crop", "size": 32, "interpolation": "random"},
        "flip",
        {"op": "timm_rand_augment", "config": config},
        {"op": "random_erasing", "p": 0.25, "value": "normal"},
        count=1500,
    )
    assert min(ks_2samp(summaries(got), summaries(wanted)).pvalue) > 1e-3


def test_normal_erasing_is_normal_once_normalised(run):
    op = {"op": "random_erasing", "p": 1, "value": "normal", "scale": [0.3, 0.3]}
    images = run(op, count=100)
    levels = images[(images != np.asarray(IMAGE)).any(-1)]
    normal = np.random.default_rng(0).normal(size=levels.shape)
    wanted = (255 * ([0.485, 0.456, 0.406] + normal * [0.229, 0.224, 0.225])).round().clip(0, 255)
    assert max(ks_2samp(levels, wanted).statistic) < 0.02
