"""Files that belong together: captions, masks and YOLO's labels."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import echod
from harness import Daemon, digests, echoctl, encode, picture

pytestmark = pytest.mark.filterwarnings("error::echod.DataWarning")
IMAGE = {"as": "image"}


@pytest.fixture(scope="module", params=["", "pread"])
def daemon(request):
    with Daemon(env={"ECHOD_IO": request.param}) as running:
        yield running


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return path


def photo(seed, size=(20, 10), **options):
    return encode(picture(seed, size), **options)


def mask(value):
    return encode(Image.new("L", (20, 10), value), "PNG")


def read(daemon, source, **settings):
    with daemon.loader(source=source, **{"mode": "eval", **settings}) as loader:
        batch = next(loader)
        return {
            k: [getattr(row, "tolist", lambda row=row: row)() for row in v]
            for k, v in batch.items()
        }, loader.classes


def corners(masks):
    return [rows[0][0] for rows in masks]


def test_captions_labels_and_masks_lie_beside_the_image(daemon, tmp_path):
    for i, stem in enumerate(["a/x.1", "a/x.2", "b/x.1"]):
        put(tmp_path / f"{stem}.jpg", photo(i))
        put(tmp_path / f"{stem}.txt", f"\ufeffcaption {i}\r\n" if i else "")
        put(tmp_path / f"{stem}.json", json.dumps({"a": {"b": i + 5}, "c": f"c{i}"}))
        put(tmp_path / f"{stem}.{'PNG' if i else 'png'}", mask(i + 1))
    fields = {
        "image": IMAGE,
        "text": {"as": "text"},
        "mask": {"as": "mask"},
        "b": {"from": "json.a.b", "as": "int"},
        "c": {"from": "json.c", "as": "text"},
        "label": {"as": "int"},
    }
    batch, _ = read(daemon, tmp_path, fields=fields)
    assert batch["image"] == [
        np.asarray(Image.open(io.BytesIO(photo(i)))).tolist() for i in range(3)
    ]
    assert batch["text"] == ["", "caption 1", "caption 2"]
    assert (corners(batch["mask"]), batch["b"], batch["c"], batch["label"]) == (
        [1, 2, 3],
        [5, 6, 7],
        ["c0", "c1", "c2"],
        [0, 0, 1],
    )


@pytest.mark.parametrize(
    ("source", "images", "masks", "field"),
    [
        ("images", "images/{}/0.jpg", "masks/{}/0.png", {"folder": "masks"}),
        ("images/train", "images/train/{}.png", "masks/train/{}.png", {"folder": "masks"}),
        (
            "images/train",
            "images/train/{}.png",
            "masks/train/{}.png",
            {"folder": "../../masks/train"},
        ),
        ("", "images/{}.jpg", "masks/{}_m.png", {"folder": "masks", "from": "_m.png"}),
        ("", "{}.png", "masks/{}.png", {"folder": "masks"}),
        ("", "{}.png", "{}_mask.png", {"from": "_mask.png"}),
        ("images/*.jpg", "images/{}.jpg", "masks/{}.png", {"folder": "masks"}),
    ],
)
def test_masks_are_found_in_the_usual_layouts(daemon, tmp_path, source, images, masks, field):
    for i in range(3):
        put(tmp_path / images.format(i), photo(i))
        put(tmp_path / masks.format(i), mask(i + 1))
    batch, _ = read(
        daemon, tmp_path / source, fields={"image": IMAGE, "mask": {"as": "mask", **field}}
    )
    assert corners(batch["mask"]) == [1, 2, 3]


def test_missing_companions_are_counted(daemon, tmp_path):
    for i in range(5):
        put(tmp_path / f"{i}.jpg", photo(i))
    fields = {"image": IMAGE, "text": {"as": "text"}}
    with pytest.raises(echod.Error, match=r"fields.text: no sample has its file, such as .*/0.txt"):
        read(daemon, tmp_path, fields=fields)
    put(tmp_path / "3.txt", "3")
    with pytest.warns(echod.DataWarning, match=r"most images lack a file.*\(4, such as .*0.txt"):
        assert read(daemon, tmp_path, fields=fields)[0]["text"] == ["3"]
    for i in range(3):
        put(tmp_path / f"{i}.txt", str(i))
    with (
        pytest.warns(echod.DataWarning, match="their samples are bad"),
        pytest.warns(echod.BadSampleWarning, match="4.txt is missing"),
    ):
        assert read(daemon, tmp_path, fields=fields)[0]["text"] == list("0123")
    with pytest.warns(echod.DataWarning, match="get its default"):
        assert read(daemon, tmp_path, fields={**fields, "text": {"as": "text", "default": "-"}})[0][
            "text"
        ] == list("0123-")


def test_a_tables_images_have_companions_too(daemon, tmp_path):
    for i in range(2):
        put(tmp_path / f"images/{i}.jpg", photo(i))
        put(tmp_path / f"masks/{i}.png", mask(i + 1))
    fields = {"image": IMAGE, "mask": {"as": "mask", "folder": tmp_path / "masks"}}
    assert corners(
        read(daemon, put(tmp_path / "a.csv", "image\n1.jpg\n0.jpg\n"), fields=fields)[0]["mask"]
    ) == [2, 1]
    assert corners(
        read(daemon, put(tmp_path / "b.csv", "image,mask\n0.jpg,1.png\n"))[0]["mask"]
    ) == [2]


def test_a_folder_may_hold_other_files_than_images(daemon, tmp_path):
    for name in ("no/0.wav", "yes/1.WAV", "yes/notes.txt"):
        put(tmp_path / name, name)
    batch, _ = read(
        daemon, tmp_path, fields={"audio": {"from": "wav", "as": "bytes"}, "label": {"as": "int"}}
    )
    assert batch == {"audio": [b"no/0.wav", b"yes/1.WAV"], "label": [0, 1]}


def test_a_run_with_masks_resumes_after_its_data_has_moved(daemon, tmp_path):
    for i in range(9):
        put(tmp_path / f"here/images/{i}.jpg", photo(i))
        put(tmp_path / f"here/masks/{i}.png", mask(i))

    def loader(root):
        fields = {"image": IMAGE, "mask": {"as": "mask", "folder": root / "masks"}}
        return daemon.loader(
            source=root / "images",
            fields=fields,
            batch_size=2,
            echo=3,
            augment=[{"op": "random_crop", "size": 6}],
        )

    with loader(tmp_path / "here") as first:
        digests(first, 4)
        state, wanted = first.state_dict(), digests(first, 9)
    with loader(shutil.copytree(tmp_path / "here", tmp_path / "there")) as second:
        second.load_state_dict(state)
        assert digests(second, 9) == wanted


ROWS = ["1 0.5 0.5 0.5 0.2\r\n\r\n0 .1 .1 .3 .1 .3 .5\r\n", ""]
BOXES = [[[5, 4, 15, 6], [2, 1, 6, 5]], []]


def yolo(root, images, rows=ROWS):
    for i, text in enumerate(rows):
        put(root / images / f"{i}.jpg", photo(i))
        put(root / images.replace("images", "labels") / f"{i}.txt", text)


@pytest.mark.parametrize(
    ("images", "source", "yaml"),
    [
        (
            "images/val",
            "set.yaml",
            "path: ../datasets/gone\nval: images/val\nnames:\n  1: b\n  0: a",
        ),
        ("in/images/val", "set.yaml", "path: in\nval: [images/val]  # here\nnames: [a, b]"),
        ("valid/images", "", "val: ../valid/images\nnc: 2\nnames: ['a', 'b']"),
        ("valid/images", "", "val: C:\\data\\valid\\images\nnames: [a, b]"),
        ("valid/images", "valid", "names: [a, b]"),
        ("images/val", "set.yaml", "val: val.txt\nnames: [a, b]"),
        ("images/val", "", None),
        ("images", "", None),
    ],
)
def test_yolo_sets_are_read_as_they_are_exported(daemon, tmp_path, images, source, yaml):
    yolo(tmp_path, images)
    put(tmp_path / "val.txt", "./images/val/0.jpg\r\n/content/images/val/1.jpg\r\n")
    if yaml:
        put(tmp_path / (source if "." in source else "data.yaml"), yaml)
    else:
        put(tmp_path / "classes.txt", "a\nb\n")
    batch, classes = read(daemon, tmp_path / source)
    assert (batch["boxes"], batch["labels"], classes) == (BOXES, [[1, 0], []], ["a", "b"])


def test_yolo_trains_on_train_and_follows_keypoints_and_exif(daemon, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    yolo(tmp_path, "images/val")
    yolo(tmp_path, "images/train", ["0 0.5 0.5 0.5 0.2 0 0 1 1"])
    put(tmp_path / "images/train/0.jpg", photo(0, (10, 20), exif=exif))
    put(
        tmp_path / "data.yaml",
        "train: images/train\nval: images/val\nkpt_shape: [2, 2]\nnames: [a]",
    )
    assert read(daemon, tmp_path, mode="train", batch_size=1)[0]["boxes"] == [[[5, 4, 15, 6]]]


def test_yolo_names_what_doesnt_fit(daemon, tmp_path):
    yolo(tmp_path, "images", [*ROWS, "2 .5 .5 .1 .1", "0 10 5 4 4", "0 0,5 0,5 0,1 0,1", "", ""])
    (tmp_path / "labels/5.txt").unlink()
    (tmp_path / "images/6.jpg").unlink()
    with pytest.warns((echod.DataWarning, echod.BadSampleWarning)) as caught:
        assert read(daemon, tmp_path, classes=["a", "b"])[0]["labels"] == [[1, 0], [], []]
    causes = [
        "no file of labels",
        "have no image",
        "label 2, outside the 2 classes",
        "not in fractions",
        'it has "0 0,5',
    ]
    assert [cause in str(w.message) for cause, w in zip(causes, caught, strict=True)] == [True] * 5
    report = json.loads(echoctl("inspect", tmp_path, "--json"))
    assert (report["format"], report["class_counts"]) == ("yolo", {"0": 1, "1": 1, "2": 1})


@pytest.mark.parametrize(
    ("yaml", "message"),
    [
        ("val: images\nnc: 3\nnames: [a, b]", '"nc" is 3, but "names" has 2'),
        ("val: images\nnames:\n  1: a\n  2: b", 'line 4: "names" must be'),
        ("val: [images\nnames: a", "not valid YAML at line 2"),
        ("train: images", 'has no "val"'),
        ("val: gone/too", 'its "val", gone/too, is not in'),
    ],
)
def test_a_doubtful_yaml_is_refused_with_its_cause(daemon, tmp_path, yaml, message):
    yolo(tmp_path, "images")
    with pytest.raises(echod.Error, match=f"data.yaml: .*{message}"):
        read(daemon, put(tmp_path / "data.yaml", yaml))
