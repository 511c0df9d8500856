"""Four whole tasks, from data as people keep it. Each learns with echoing, and resumes exactly."""

import csv
import io
import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from torch import nn
from torch.nn import functional
from torchvision.ops import box_iou

import echod.torch

pytestmark = pytest.mark.client_side

COLOURS = {"blue": (40, 60, 230), "green": (40, 220, 60), "red": (230, 50, 40)}
NAMES, SIDE, CELL = list(COLOURS), 32, 8
RESIZE = {"op": "resize", "size": [SIDE, SIDE]}
CROP = {"op": "random_resized_crop", "size": SIDE, "scale": [0.8, 1]}


@pytest.fixture(autouse=True)
def _own_daemon_and_one_thread(daemon, monkeypatch):
    monkeypatch.setenv("ECHOD_DIR", str(daemon.folder))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def draw(path, seed, names):
    """Saves squares of those colours, each in its own quarter. Returns their mask and boxes."""
    choose, boxes = random.Random(seed), []
    size = choose.randint(56, 72), choose.randint(56, 72)
    image, mask = Image.new("RGB", size, (choose.randint(0, 90),) * 3), Image.new("P", size)
    for name, quarter in zip(names, choose.sample(range(4), len(names))):
        x, y = (size[i] // 2 * (quarter >> i & 1) + choose.randint(2, 8) for i in (0, 1))
        side = choose.randint(15, 20)
        ImageDraw.Draw(image).rectangle([x, y, x + side - 1, y + side - 1], COLOURS[name])
        ImageDraw.Draw(mask).rectangle([x, y, x + side - 1, y + side - 1], NAMES.index(name) + 1)
        boxes.append(np.array([x + side / 2, y + side / 2, side, side]) / (size * 2))
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)
    mask.putpalette([0, 0, 0, *(value for colour in COLOURS.values() for value in colour)])
    return mask, boxes


def some_names(seed):
    return random.Random(-seed).sample(NAMES, 1 + seed % 2)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def layer(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU())


def classifier():
    return nn.Sequential(layer(3, 12, 2), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(12, 3))


def train(make_model, loss_of, steps, **settings):
    """Returns the model, and the fields and rows of each batch.

    A second run goes on from a checkpoint in mid-epoch, and must end with the very same weights.
    """

    def run(checkpoint=None):
        torch.manual_seed(0)
        model, seen, saved = make_model(), [], io.BytesIO()
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        with echod.torch.Loader(**settings, batch_size=16, echo=2, mean=0.3, std=0.3) as loader:
            parts = [model, optimizer, loader]
            for part, state in zip(parts, torch.load(checkpoint) if checkpoint else ()):
                part.load_state_dict(state)
            while loader.step < steps:
                if loader.step == (steps - 15) // len(loader) * len(loader) + 1:
                    torch.save([part.state_dict() for part in parts], saved)
                images, *targets = next(loader)
                optimizer.zero_grad()
                loss_of(model(images), *targets).backward()
                optimizer.step()
                latest = loader.latest
                seen.append((targets, latest.ids.tolist(), latest.uses.tolist()))
        saved.seek(0)
        return model, seen, saved

    model, seen, checkpoint = run()
    resumed, rest, _ = run(checkpoint)
    assert 10 < len(rest) < steps
    assert all(map(torch.equal, model.parameters(), resumed.parameters()))
    echoes = np.mean([np.array(uses) > 0 for _, _, uses in seen])
    assert echoes == pytest.approx(0.5, abs=0.06)
    return model, seen


@torch.no_grad()
def evaluate(model, **settings):
    """Returns the loader, and the model's output and the targets for all samples."""
    settings |= {"mode": "eval", "augment": [RESIZE], "batch_size": 500, "mean": 0.3, "std": 0.3}
    with echod.torch.Loader(**settings) as loader:
        ((images, *targets),) = loader
    return loader, model(images), *targets


def test_a_fine_tune_from_a_csv_with_a_split_and_balanced_classes(tmp_path):
    names = ["red"] * 150 + ["green"] * 30 + ["blue"] * 20
    for i, name in enumerate(names):
        draw(tmp_path / f"photos/{i}.jpg", i, [name])
    rows = [(f"photos/{i}.jpg", name) for i, name in enumerate(names)]
    source = write_csv(tmp_path / "labels.csv", [("filename", "label"), *rows])

    settings = {"split": [0, 0.9], "sample_weights": "balanced", "augment": [CROP, "flip"]}
    model, seen = train(classifier, functional.cross_entropy, 100, source=source, **settings)
    loader, scores, labels = evaluate(model, source=source, split=[0.9, 1])

    assert loader.classes == NAMES
    assert Counter(labels.tolist()) == {0: 2, 1: 3, 2: 15}
    assert torch.equal(scores.argmax(1), labels)
    assert not {i for _, ids, _ in seen for i in ids} & set(loader.latest.ids.tolist())
    drawn = torch.cat([labels for (labels,), _, _ in seen])
    assert (drawn.bincount() / len(drawn)).tolist() == pytest.approx([1 / 3] * 3, abs=0.06)


def test_a_multi_label_classifier(tmp_path):
    for i in range(160):
        draw(tmp_path / f"{i}.jpg", i, some_names(i))
    rows = [(f"{i}.jpg", " ".join(some_names(i))) for i in range(160)]
    data = {
        "source": write_csv(tmp_path / "tags.csv", [("image", "tags"), *rows]),
        "fields": {
            "image": {"from": "image", "as": "image"},
            "tags": {"from": "tags", "as": "multi_hot"},
        },
    }

    loss = functional.binary_cross_entropy_with_logits
    model, _ = train(classifier, loss, 100, **data, split=[0, 0.8], augment=[CROP, "flip"])
    loader, scores, tags = evaluate(model, **data, split=[0.8, 1])

    wanted = [[name in some_names(i) for name in NAMES] for i in loader.latest.ids.tolist()]
    assert tags.tolist() == wanted
    assert ((scores > 0) == tags).all(1).float().mean() > 0.9


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.out = layer(3, 12), layer(12, 8, 2), nn.Conv2d(20, 4, 1)

    def forward(self, images):
        fine = self.fine(images)
        coarse = functional.interpolate(self.coarse(fine), scale_factor=2)
        return self.out(torch.cat([fine, coarse], 1))


def test_a_u_net_on_masks_in_a_parallel_folder(tmp_path):
    (tmp_path / "masks").mkdir()
    for i in range(100):
        mask, _ = draw(tmp_path / f"images/{i}.jpg", i, some_names(i))
        mask.save(tmp_path / f"masks/{i}.png")
    data = {
        "source": tmp_path / "images",
        "fields": {
            "image": {"as": "image"},
            "mask": {
                "from": "png",
                "as": "mask",
                "folder": str(tmp_path / "masks"),
                "interpolation": "nearest_exact",
            },
        },
    }

    def loss(scores, masks):
        return functional.cross_entropy(scores, masks.long(), ignore_index=255)

    augment = [{"op": "rotation", "degrees": 20}, CROP, "flip", "vertical_flip"]
    model, seen = train(UNet, loss, 160, **data, split=[0, 0.8], augment=augment)
    _, scores, masks = evaluate(model, **data, split=[0.8, 1])

    assert torch.cat([each for (each,), _, _ in seen]).unique().tolist() == [0, 1, 2, 3, 255]
    for index in range(4):
        found, wanted = scores.argmax(1) == index, masks == index
        assert (found & wanted).sum() / (found | wanted).sum() > 0.8


def detector():
    """For each cell: a score for the background and each class, and a box around its centre."""
    return nn.Sequential(
        layer(3, 12, 2), layer(12, 16, 2), layer(16, 24, 2), nn.Conv2d(24, 8, 3, 1, 1)
    )


def corners_of_cells():
    ys, xs = torch.meshgrid(*[torch.arange(0, SIDE, CELL)] * 2, indexing="ij")
    return torch.stack([xs, ys, xs, ys])


def detection_loss(output, boxes, labels):
    classes, wanted = torch.zeros_like(output[:, 0]).long(), torch.zeros_like(output[:, 4:])
    for row, (some_boxes, their_labels) in enumerate(zip(boxes, labels)):
        x, y = ((some_boxes[:, :2] + some_boxes[:, 2:]) / 2 // CELL).long().T
        classes[row, y, x], wanted[row, :, y, x] = their_labels + 1, some_boxes.T
    errors = (output[:, 4:] - (wanted - corners_of_cells()) / CELL).abs().mean(1)
    return functional.cross_entropy(output[:, :4], classes) + errors[classes > 0].mean()


def test_a_detector_on_a_yolo_folder(tmp_path):
    for i in range(200):
        part = "val" if i < 30 else "train"
        _, boxes = draw(tmp_path / f"images/{part}/{i}.jpg", i, some_names(i))
        rows = [[NAMES.index(name), *box] for name, box in zip(some_names(i), boxes)]
        (tmp_path / f"labels/{part}").mkdir(parents=True, exist_ok=True)
        np.savetxt(tmp_path / f"labels/{part}/{i}.txt", rows, "%g")
    source = tmp_path / "data.yaml"
    source.write_text(f"train: images/train\nval: images/val\nnames: {NAMES}\n")

    model, _ = train(detector, detection_loss, 250, source=source, augment=[CROP, "flip"])
    loader, output, boxes, labels = evaluate(model, source=source)

    assert (loader.samples, loader.classes) == (30, NAMES)
    guesses = (output[:, 4:] * CELL + corners_of_cells()).flatten(2)
    best_cells = output[:, :4].softmax(1)[:, 1:].flatten(2).argmax(2)
    overlaps = [
        box_iou(guesses[row, :, best_cells[row, label]][None], box[None]).item()
        for row in range(len(boxes))
        for box, label in zip(boxes[row], labels[row])
    ]
    assert len(overlaps) == 45
    assert np.mean(np.array(overlaps) > 0.5) > 0.8
