"""Detection: boxes from each format, and how they follow the image."""

import json
from collections import Counter

import numpy as np
import pytest

import echod
from formats import example, npy, tfrecords, write_coco
from harness import POINTS, Daemon, digests, jpeg, rows_of, take, write_shard

TO_100 = [{"op": "resize", "size": [100, 100]}]


@pytest.fixture(scope="module")
def coco(tmp_path_factory):
    return write_coco(tmp_path_factory.mktemp("coco"))


def test_coco(daemon, coco):
    path, truth = coco
    for source in (path, [path.parents[1] / "train2017", path]):
        loader = daemon.loader(source=source, mode="eval", augment="ssd")
        (batch,) = loader
        assert list(batch) == ["image", "boxes", "labels"]
        assert loader.classes == ["N/A", "N/A", "kind 2", "N/A", "kind 4", "N/A", "kind 6"]
        images = json.loads(path.read_text())["images"]
        for image, wanted, boxes, labels in zip(
            images, truth, batch["boxes"], batch["labels"], strict=True
        ):
            scale = [300 / image["width"], 300 / image["height"]] * 2
            assert (boxes.dtype, boxes.shape, labels.dtype) == (
                np.float32,
                (len(wanted), 4),
                np.int64,
            )
            assert np.allclose(boxes, np.reshape([box for box, _ in wanted], (-1, 4)) * scale)
            assert labels.tolist() == [label for _, label in wanted]


def test_coco_files_that_cannot_be_read(daemon, coco, tmp_path):
    path = tmp_path / "a.json"
    text = json.dumps(json.loads(coco[0].read_text()), indent=1)
    for content, cause in [
        (text, "none of the usual folders"),
        (text[:5000], r"cut short, at line \d{3}"),
        ('{"a": 1}', "not a COCO file"),
    ]:
        path.write_text(content)
        with pytest.raises(echod.Error, match=f"a.json: .*{cause}"):
            daemon.loader(source=path, augment="ssd", batch_size=1)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert (
        daemon.loader(
            source=[path, coco[0].parents[1] / "train2017"], augment="ssd", batch_size=1
        ).samples
        == 24
    )


@pytest.mark.parametrize("at", POINTS)
@pytest.mark.parametrize(
    "augment",
    [
        ["iou_crop", *TO_100, "flip"],
        [
            {"op": "random_resized_crop", "size": 100},
            "flip",
            {"op": "random_crop", "size": 90, "padding": 20},
        ],
        [{"op": "center_crop", "size": [100, 140]}, "iou_crop", *TO_100],
    ],
)
def test_boxes_and_labels_follow_the_image_at_every_point(daemon, coco, augment, at):
    loader = daemon.loader(
        source=coco[0], augment=augment, batch_size=6, echo={"factor": 3, "at": at}
    )
    checked = 0
    for batch in take(loader, 40):
        for image, boxes, labels in zip(batch["image"], batch["boxes"], batch["labels"]):
            assert (boxes[:, 2:] > boxes[:, :2]).all()
            for box, label in zip(boxes, labels, strict=True):
                patch = image[:, :, 0] == 40 * label
                # The blurred edge of another patch may pass through this level.
                ys, xs = np.nonzero(
                    patch[1:, 1:] & patch[:-1, 1:] & patch[1:, :-1] & patch[:-1, :-1]
                )
                if min(box[2:] - box[:2]) > 12:
                    # Enlarged edges are blurred over some pixels.
                    assert np.allclose(
                        [xs.min(), ys.min(), xs.max() + 2, ys.max() + 2], box, atol=4
                    )
                    checked += 1
    assert checked > 100


def test_boxes_follow_shears_and_rotations(daemon, coco):
    augment = [*TO_100, {"op": "rand_augment", "num_ops": 1, "magnitude": 12}]
    plain = rows_of(daemon.loader(source=coco[0], augment=TO_100, mode="eval"), "boxes")
    moved = 0
    for batch in take(daemon.loader(source=coco[0], augment=augment, batch_size=24), 12):
        for sample, image, boxes in zip(batch.ids, batch["image"], batch["boxes"]):
            if (
                sample % 4 == 1
                and not np.array_equal(boxes, plain[sample])
                and boxes.min() > 0
                and boxes.max() < 100
            ):
                ys, xs = np.nonzero(image[:, :, 0] > 55)
                assert np.allclose(
                    [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], boxes[0], atol=2
                )
                moved += 1
    assert moved > 5


def test_the_ssd_preset_is_reproducible_and_keeps_a_box(coco):
    settings = {"source": coco[0], "augment": "ssd", "batch_size": 4}
    with Daemon() as roomy, Daemon("--memory", "4M", env={"ECHOD_CPU": "scalar"}) as tight:
        wanted = digests(roomy.loader(**settings, echo=3), 30)
        assert digests(tight.loader(**settings, echo=3), 30) == wanted
        assert (
            digests(roomy.loader(**settings, echo={"factor": 3, "at": "after_read"}), 30) == wanted
        )
        batches = take(roomy.loader(**settings), 60)
    counts = Counter(
        (int(i % 4), len(boxes)) for b in batches for i, boxes in zip(b.ids, b["boxes"])
    )
    assert set(counts) == {(0, 0), (1, 1), (2, 1), (2, 2), (3, 1), (3, 2), (3, 3)}


def test_boxes_in_other_formats(daemon, tmp_path):
    image, wanted = jpeg(0, (200, 50)), [[[10, 20, 50, 80]], []]
    corners = {"xmin": 0.1, "ymin": 0.2, "xmax": 0.5, "ymax": 0.8}
    detection = {f"image/object/bbox/{side}": [value, value] for side, value in corners.items()}
    detection.update({"image/object/class/label": [7, 8], "image/object/is_crowd": [0, 1]})
    tfds = {"objects/bbox": [0.2, 0.1, 0.8, 0.5], "objects/label": [7]}
    sources = []
    for name, features in (("image/encoded", detection), ("image", tfds)):
        path = tmp_path / f"{len(sources)}.tfrecord"
        path.write_bytes(tfrecords([example({name: image, **features}), example({name: image})]))
        sources.append({"source": path})
    about = json.dumps(
        {"boxes": [[20, 10, 100, 40.0]], "labels": [7], "b": [[20, 10, 80, 30]]}
    ).encode()
    first = {
        "json": about,
        "txt": b"7 0.3 0.5 0.4 0.6\r\n\r\n",
        "npy": npy(np.float32([[0.3, 0.5, 0.4, 0.6]])),
    }
    second = {"json": b'{"boxes": [], "labels": [], "b": []}', "npy": npy(np.zeros((0, 4)))}
    shard = write_shard(
        tmp_path / "a.tar", [("a", {"jpg": image, **first}), ("b", {"jpg": image, **second})]
    )
    sources.append({"source": shard})
    for boxes, labels in [
        ({"from": "txt"}, "txt"),
        ({"from": "json.b", "layout": "xywh"}, "json.labels"),
        ({"from": "npy", "layout": "cxcywh", "relative": True}, "json.labels"),
    ]:
        fields = {
            "image": {"as": "image"},
            "boxes": {"as": "boxes", **boxes},
            "labels": {"from": labels, "as": "int"},
        }
        sources.append({"source": shard, "fields": fields})
    for settings in sources:
        (batch,) = daemon.loader(**settings, mode="eval", augment=TO_100)
        assert [boxes.round(3).tolist() for boxes in batch["boxes"]] == wanted
        assert [labels.tolist() for labels in batch["labels"]] == [[7], []]


def test_settings_that_cannot_work(daemon, small):
    with pytest.raises(echod.Error, match="iou_crop needs boxes"):
        daemon.loader(source=small, augment="ssd")
    with pytest.raises(echod.Error, match="iou_crop gives any size"):
        daemon.loader(source=small, augment=[*TO_100, "iou_crop"])
