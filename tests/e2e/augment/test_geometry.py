"""Flips, warps, padding and the filters of resizing, against torchvision on Pillow images."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import echod
from geometry_cases import cases
from harness import encode, picture, take, write_shard

IMAGE = picture(5, (83, 60))
BOXES = [[30, 20, 50, 41], [38, 25, 42, 35]]


@pytest.fixture
def run(daemon, tmp_path):
    """Gives the images and boxes of several draws."""
    members = {"png": encode(IMAGE, "PNG"), "json": json.dumps({"boxes": BOXES}).encode()}
    shard = write_shard(tmp_path / "a.tar", [(f"{i}", members) for i in range(8)])

    def results(*ops, count=8, channels=3):
        fields = {"image": {"as": "image", "channels": channels}, "boxes": {"as": "boxes"}}
        with daemon.loader(source=shard, augment=ops, batch_size=8, fields=fields) as loader:
            batches = take(loader, count // 8)
            images = np.concatenate([batch["image"] for batch in batches]).squeeze()
            return images, [boxes for batch in batches for boxes in batch["boxes"]]

    return results


@pytest.mark.parametrize("channels", [3, 1])
def test_pixels_and_boxes_are_torchvisions(run, channels):
    boxes = tv_tensors.BoundingBoxes(
        torch.tensor(BOXES).float(), format="XYXY", canvas_size=IMAGE.size[::-1]
    )
    for op, function, options in cases():
        images, moved = run(op, channels=channels)
        wanted = np.asarray(function(IMAGE if channels == 3 else IMAGE.convert("L"), **options))
        most = op.get("interpolation", "nearest") != "nearest"
        assert np.abs(images[0].astype(int) - wanted).max() <= most, op
        if op["op"] == "pad":  # torchvision moves boxes only for a constant
            options = {"padding": options["padding"]}
        # Its expanded canvas for boxes can be a pixel off that of its images.
        slack = 1 if op.get("expand") else 1e-3
        assert np.abs(moved[0] - function(boxes, **options).numpy()).max() <= slack, op


def test_random_warps_have_torchvisions_distribution(run):
    """The first box's corners depend on every parameter that is drawn."""
    boxes = tv_tensors.BoundingBoxes(
        torch.tensor(BOXES).float(), format="XYXY", canvas_size=IMAGE.size[::-1]
    )
    torch.manual_seed(0)
    for name, transform, options in [
        ("rotation", v2.RandomRotation, {"degrees": 40, "center": [30, 30]}),
        ("affine", v2.RandomAffine, {"degrees": [0, 20], "translate": [0.2, 0.1]}),
        ("affine", v2.RandomAffine, {"degrees": 0, "scale": [0.5, 1.5], "shear": 30}),
    ]:
        got = np.array([each[0] for each in run({"op": name, **options}, count=400)[1]])
        wanted = np.array([transform(**options)(boxes)[0].numpy() for _ in range(400)])
        assert min(ks_2samp(got.round(3), wanted.round(3)).pvalue) > 1e-3, options


def test_random_interpolation_is_bilinear_or_bicubic(run):
    op = {"op": "resize", "size": [40, 50]}
    wanted = [
        run({**op, "interpolation": name})[0][0].tobytes() for name in ("bilinear", "bicubic")
    ]
    got = [image.tobytes() for image in run({**op, "interpolation": "random"}, count=200)[0]]
    assert set(got) == set(wanted)
    assert 75 < got.count(wanted[0]) < 125


@pytest.mark.parametrize(
    ("options", "inner", "corner"),
    [
        ({"size": 64}, (64, 46), (0, 9)),
        ({"size": [120, 201]}, (166, 120), (17, 0)),
        ({"size": 100, "scale_up": False}, (83, 60), (8, 20)),
        ({"size": 64, "center": False}, (64, 46), (0, 0)),
    ],
)
def test_letterbox_keeps_the_shape_and_fills_the_rest(run, options, inner, corner):
    images, boxes = run({"op": "letterbox", **options})
    wanted = np.full((*np.broadcast_to(options["size"], 2), 3), 114)
    (left, top), (width, height) = corner, inner
    wanted[top : top + height, left : left + width] = F.resize(IMAGE, [height, width])
    assert np.abs(images[0] - wanted).max() <= 1
    scale = np.tile(np.divide(inner, IMAGE.size), 2)
    assert np.allclose(boxes[0], BOXES * scale + np.tile(corner, 2))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ({"op": "rotation"}, "degrees: this setting is required"),
        ({"op": "rotation", "degrees": -5}, "degrees: want a number from 0"),
        ({"op": "rotation", "degrees": 5, "expand": True}, "rotation gives any size"),
        ({"op": "rotation", "degrees": 5, "interpolation": "lanczos"}, "want one of bilinear"),
        ({"op": "affine", "translate": [10, 10]}, "translate: want a number from 0 to 1"),
        ({"op": "affine", "shear": [1, 2, 4, 3]}, "shear: want two ranges"),
        ({"op": "timm_rand_augment", "config": "augmix-m5"}, "such as .rand-m9"),
        ({"op": "timm_rand_augment", "config": "rand-m9-t3a"}, 'cannot take "t3a"'),
        ({"op": "timm_rand_augment", "config": "rand-m9.5"}, 'cannot take "m9.5"'),
        ({"op": "timm_rand_augment", "config": "rand-n9"}, 'cannot take "n9"'),
        ({"op": "random_erasing", "value": "pixel"}, 'a colour, "random" or "normal"'),
    ],
)
def test_bad_parameters_are_named(run, op, message):
    with pytest.raises(echod.Error, match=message):
        run(op)
