"""Operations against torchvision on Pillow images."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as T

import echod
from harness import encode, jpeg, picture, take, write_shard

SIZES = [(500, 375), (333, 500), (256, 256), (75, 56), (1400, 900), (225, 223), (17, 400), (1, 1)]
BICUBIC = T.InterpolationMode.BICUBIC


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    files = [jpeg(seed, SIZES[seed % len(SIZES)]) for seed in range(2 * len(SIZES))]
    files.append(encode(picture(1, (90, 70)).convert("CMYK")))
    samples = [(str(i), {"jpg": data}) for i, data in enumerate(files)]
    shard = write_shard(tmp_path_factory.mktemp("photos") / "a.tar", samples)
    return shard, [Image.open(io.BytesIO(data)).convert("RGB") for data in files]


@pytest.mark.parametrize(
    ("augment", "reference"),
    [
        ("imagenet", [T.Resize(256), T.CenterCrop(224)]),
        ([{"op": "resize", "size": [37, 300]}], [T.Resize((37, 300))]),
        (
            [{"op": "resize", "size": [64, 64], "interpolation": "bicubic"}],
            [T.Resize((64, 64), BICUBIC)],
        ),
        (
            [{"op": "resize", "size": 100, "max_size": 120}, {"op": "center_crop", "size": 111}],
            [T.Resize(100, max_size=120), T.CenterCrop(111)],
        ),
        (
            [{"op": "flip", "p": 1}, {"op": "center_crop", "size": [60, 227]}],
            [T.RandomHorizontalFlip(1), T.CenterCrop((60, 227))],
        ),
        (
            [{"op": "random_resized_crop", "size": 48, "scale": [9, 9]}, {"op": "flip", "p": 1}],
            [T.RandomResizedCrop(48, (9, 9)), T.RandomHorizontalFlip(1)],
        ),
        *[
            (
                [
                    {"op": "resize", "size": [20, 30]},
                    {"op": "random_crop", "size": [26, 34], "padding": [1, 2, 3, 4], **padding},
                ],
                [T.Resize((20, 30)), T.RandomCrop((26, 34), (1, 2, 3, 4), **padding)],
            )
            for padding in [
                {"fill": (9, 99, 199)},
                *({"padding_mode": mode} for mode in ("edge", "reflect", "symmetric")),
            ]
        ],
    ],
)
def test_results_match_torchvision(daemon, photos, augment, reference):
    shard, images = photos
    with daemon.loader(source=shard, mode="eval", augment=augment) as loader:
        (batch,) = loader
    for got, image in zip(batch["image"], images, strict=True):
        difference = np.abs(got.astype(int) - np.asarray(T.Compose(reference)(image)))
        assert difference.max() <= 2
        assert difference.mean() <= 0.25


def test_one_channel_is_pillows_grey(daemon, photos):
    shard, images = photos
    grey = {"as": "image", "channels": 1, "augment": [{"op": "center_crop", "size": 50}]}
    with daemon.loader(source=shard, mode="eval", fields={"grey": grey}) as loader:
        (batch,) = loader
    wanted = [np.asarray(T.CenterCrop(50)(image.convert("L")))[..., None] for image in images]
    assert np.array_equal(batch["grey"], wanted)


def draws(daemon, tmp_path, image, augment, count):
    data = encode(image, quality=100, subsampling=0)
    shard = write_shard(tmp_path / "a.tar", [(str(i), {"jpg": data}) for i in range(100)])
    with daemon.loader(source=shard, batch_size=100, augment=augment) as loader:
        rows = np.concatenate([batch["image"] for batch in take(loader, count // 100)])
    return rows, Image.open(io.BytesIO(data))


def test_random_resized_crops_are_distributed_as_torchvisions(daemon, tmp_path):
    y, x = np.mgrid[:120, :200]
    coordinates = Image.fromarray(np.dstack([x, y, x * 0]).astype("u1"))
    augment = [{"op": "random_resized_crop", "size": 16}, "flip"]
    ours, image = draws(daemon, tmp_path, coordinates, augment, 3000)
    torch.manual_seed(0)
    reference = T.Compose([T.RandomResizedCrop(16), T.RandomHorizontalFlip()])
    theirs = np.stack([reference(image) for _ in range(3000)])

    def quantiles(rows):
        first, last = rows[:, 0, 0, :2].astype(int), rows[:, -1, -1, :2].astype(int)
        return np.quantile(np.hstack([first, last, abs(last - first)]), [0.1, 0.4, 0.6, 0.9], 0)

    assert np.abs(quantiles(ours) - quantiles(theirs)).max() < 8


def test_the_cifar_preset_takes_every_shift_and_both_flips(daemon, tmp_path):
    rows, image = draws(daemon, tmp_path, picture(0, (32, 32)), "cifar", 3000)
    padded = np.pad(image, [(4, 4), (4, 4), (0, 0)])
    crops = [padded[y : y + 32, x : x + 32] for y in range(9) for x in range(9)]
    possible = {crop[:, ::step].tobytes() for crop in crops for step in (1, -1)}
    assert {row.tobytes() for row in rows} == possible


def test_a_crop_larger_than_the_image_needs_pad_if_needed(daemon, photos):
    crop = {"op": "random_crop", "size": 100}
    with pytest.raises(echod.Error, match=r"a\.tar: sample 3: random_crop .* 75x56; set pad_if"):
        daemon.loader(source=photos[0], mode="eval", augment=[crop])
    with daemon.loader(
        source=photos[0], mode="eval", augment=[{**crop, "pad_if_needed": True}]
    ) as ok:
        assert next(ok)["image"].shape == (17, 100, 100, 3)
