"""The operations that keep the size, against torchvision on Pillow images."""

import itertools

import numpy as np
import pytest
from torchvision import transforms as T
from torchvision.transforms import functional as F
from torchvision.transforms.autoaugment import _apply_op

from harness import encode, picture, take, write_shard

IMAGE = picture(5, (83, 61)).point(lambda level: level * 7 // 8 + 9)


@pytest.fixture
def run(daemon, tmp_path):
    """Gives the results for several draws."""
    shard = write_shard(
        tmp_path / "a.tar", [(f"{i}", {"png": encode(IMAGE, "PNG")}) for i in range(8)]
    )

    def results(op, count=8, channels=3):
        fields = {"image": {"as": "image", "channels": channels}}
        with daemon.loader(source=shard, augment=[op], batch_size=8, fields=fields) as loader:
            return np.concatenate([batch["image"] for batch in take(loader, count // 8)]).squeeze()

    return results


def distance(got, wanted):
    return np.abs(got.astype(int) - np.asarray(wanted)).max()


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize(
    ("op", "reference", "most"),
    [
        *[
            (
                {"op": "color_jitter", name: [f, f]},
                lambda i, n=name, f=f: getattr(F, f"adjust_{n}")(i, f),
                0,
            )
            for name in ("brightness", "contrast", "saturation")
            for f in (0, 0.37, 1.8)
        ],
        *[
            ({"op": "color_jitter", "hue": [f, f]}, lambda i, f=f: F.adjust_hue(i, f), 0)
            for f in (-0.5, -0.07, 0.001, 0.3)
        ],
        ({"op": "grayscale", "p": 1}, T.RandomGrayscale(1), 0),
        ({"op": "solarize", "threshold": 130, "p": 1}, T.RandomSolarize(130, 1), 0),
        ({"op": "solarize", "threshold": 0, "p": 0}, T.RandomSolarize(0, 0), 0),
        ({"op": "gaussian_blur", "kernel_size": 23, "sigma": 1.7}, T.GaussianBlur(23, 1.7), 1),
        ({"op": "gaussian_blur", "kernel_size": [3, 9], "sigma": 4}, T.GaussianBlur((3, 9), 4), 1),
    ],
)
def test_given_parameters(run, op, reference, most, channels):
    wanted = reference(IMAGE if channels == 3 else IMAGE.convert("L"))
    assert distance(run(op, channels=channels)[0], wanted) <= most


def test_jitter_takes_every_order(run):
    factors = {"brightness": 1.4, "contrast": 0.6, "hue": 0.2}
    wanted = set()
    for order in itertools.permutations(factors):
        steps = [lambda i, n=name: getattr(F, f"adjust_{n}")(i, factors[n]) for name in order]
        wanted.add(T.Compose(steps)(IMAGE).tobytes())
    got = run({"op": "color_jitter", **{name: [f, f] for name, f in factors.items()}}, 96)
    assert {image.tobytes() for image in got} == wanted


@pytest.mark.parametrize(
    ("magnitude", "interpolation"),
    [(9, "nearest"), (30, "nearest"), (14, "bilinear"), (21, "bicubic")],
)
def test_rand_augment_gives_all_and_only_torchvisions_results(run, magnitude, interpolation):
    wanted = {}
    for name, (levels, signed) in (
        T.RandAugment()._augmentation_space(31, (IMAGE.height, IMAGE.width)).items()
    ):
        for sign in (1, -1)[: 1 + signed]:
            level = sign * float(levels[magnitude]) if levels.ndim else 0
            wanted[name, sign] = _apply_op(
                IMAGE, name, level, T.InterpolationMode(interpolation), [9, 8, 7]
            )
    op = {
        "op": "rand_augment",
        "num_ops": 1,
        "magnitude": magnitude,
        "interpolation": interpolation,
        "fill": [9, 8, 7],
    }
    got = {image.tobytes(): image for image in run(op, 400)}.values()
    distances = np.array([[distance(image, each) for each in wanted.values()] for image in got])
    assert dict(zip(wanted, distances.min(0) <= 1)) == dict.fromkeys(wanted, True)
    assert (distances.min(1) <= 1).all()


def test_random_erasing(run):
    shares = []
    for image in run("random_erasing", 400):
        ys, xs = np.nonzero((image != np.asarray(IMAGE)).any(2))
        if len(ys):
            patch = image[ys.min() : ys.max() + 1, xs.min() : xs.max() + 1]
            assert (patch == [124, 116, 104]).all()
            assert 0.25 < patch.shape[0] / patch.shape[1] < 3.8
            shares.append(patch.size / image.size)
    assert 160 < len(shares) < 240
    assert 0.015 < min(shares) < 0.04
    assert 0.3 < max(shares) < 0.35
    noisy = run({"op": "random_erasing", "p": 1, "value": "random"})[0]
    assert noisy[(noisy != np.asarray(IMAGE)).any(2)].std() > 60
