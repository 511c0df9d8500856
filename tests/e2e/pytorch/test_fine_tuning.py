"""Small models learn from data as people have it, with echoing, and resume exactly."""

import copy

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

import echod.torch

pytestmark = pytest.mark.client_side
SIDE, COUNT, STEPS = 16, 120, 60
COLOURS = ["red", "green", "blue"]
FLIP = ["flip"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each image has a square in one colour, most of them red, and some have a white top edge."""
    root, random = tmp_path_factory.mktemp("squares"), np.random.default_rng(0)
    for name in ("images", "masks", "labels"):
        (root / name).mkdir()
    rows = ["path,label,tags"]
    for i in range(COUNT):
        colour, (x, y) = max(i % 6 - 3, 0), random.integers(1, 9, 2)
        pixels = random.integers(0, 40, (SIDE, SIDE, 3), np.uint8)
        mask = np.zeros((SIDE, SIDE), np.uint8)
        pixels[y : y + 6, x : x + 6, colour], mask[y : y + 6, x : x + 6] = 255, colour + 1
        pixels[0] |= np.uint8(255 * (i % 5 < 2))
        Image.fromarray(pixels).save(root / f"images/{i}.png")
        Image.fromarray(mask).save(root / f"masks/{i}.png")
        box = " ".join(str(side / SIDE) for side in (x + 3, y + 3, 6, 6))
        (root / f"labels/{i}.txt").write_text(f"{colour} {box}\n")
        rows.append(f"{i}.png,{COLOURS[colour]},{COLOURS[colour]}{'|edge' * (i % 5 < 2)}")
    (root / "images.csv").write_text("\n".join(rows))
    (root / "data.yaml").write_text(f"train: images\nval: images\nnames: {COLOURS}")
    return root


def classifier(outputs):
    return nn.Sequential(
        nn.Conv2d(3, 16, 3, 1, 1),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(16, outputs),
    )


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.down, self.last = (
            nn.Conv2d(3, 8, 3, 1, 1),
            nn.Conv2d(8, 8, 3, 2, 1),
            nn.Conv2d(16, 4, 1),
        )

    def forward(self, images):
        fine = self.first(images).relu()
        coarse = functional.interpolate(self.down(fine).relu(), scale_factor=2)
        return self.last(torch.cat([fine, coarse], 1))


def detection_loss(output, boxes, labels):
    boxes = torch.cat(list(boxes)) / SIDE
    return functional.cross_entropy(
        output[:, :3], torch.cat(list(labels))
    ) + 20 * functional.mse_loss(output[:, 3:], boxes)


def tasks(data):
    image, table = {"as": "image"}, {"source": data / "images.csv", "root": data / "images"}
    return {
        "csv": (
            {**table, "split": [0, 0.9], "sample_weights": "balanced"},
            lambda: classifier(3),
            functional.cross_entropy,
        ),
        "multi-label": (
            {**table, "fields": {"image": image, "tags": {"from": "tags", "as": "multi_hot"}}},
            lambda: classifier(4),
            functional.binary_cross_entropy_with_logits,
        ),
        "masks": (
            {
                "source": data / "images",
                "fields": {"image": image, "mask": {"as": "mask", "folder": "masks"}},
            },
            UNet,
            lambda output, mask: functional.cross_entropy(output, mask.long()),
        ),
        "yolo": (
            {"source": data / "data.yaml"},
            lambda: nn.Sequential(
                nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(512, 7)
            ),
            detection_loss,
        ),
    }


@pytest.mark.parametrize("task", ["csv", "multi-label", "masks", "yolo"])
def test_a_model_learns_and_resumes_exactly(daemon, data, task):
    settings, make_model, loss_of = tasks(data)[task]

    def train(steps, saved=None):
        torch.manual_seed(0)
        model, losses = make_model(), []
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        with echod.torch.Loader(
            **settings, runtime_dir=daemon.folder, batch_size=12, augment=FLIP, echo=2
        ) as loader:
            for part, state in zip((model, optimizer, loader), copy.deepcopy(saved or ())):
                part.load_state_dict(state)
            for _ in range(steps):
                images, *targets = next(loader)
                loss = loss_of(model(images), *targets)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                losses.append(loss.item())
            return losses, [part.state_dict() for part in (model, optimizer, loader)]

    losses, _ = train(STEPS)
    assert np.mean(losses[-5:]) < losses[0] / 4
    first, saved = train(STEPS // 3)
    assert first + train(STEPS - STEPS // 3, saved)[0] == losses
