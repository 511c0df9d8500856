"""Near misses, which must give what their author meant or a message."""

import io
import json
import re
import tarfile

import numpy as np
import pytest
from PIL import Image

import echod
from harness import Daemon, echoctl, encode, jpeg, labelled, picture, rows_of, write_shard

pytestmark = pytest.mark.filterwarnings("error::echod.DataWarning", "error::echod.BadSampleWarning")
PHOTO = jpeg(0, (20, 10))


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as running:
        yield running


def read(daemon, source, field="label", **settings):
    with daemon.loader(source=source, mode="eval", **settings) as loader:
        return [getattr(row, "tolist", lambda row=row: row)() for row in rows_of(loader, field)]


def folder(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(PHOTO)
    return root


def coco(root, annotations, images=({"id": 1, "file_name": "1.jpg"},), name="cup"):
    folder(root, "1.jpg")
    annotations = [
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], **a} for a in annotations
    ]
    text = json.dumps(
        {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": name}]},
        ensure_ascii=False,
    )
    (root / "a.json").write_text(text, "cp1252")
    return root / "a.json"


def test_ids_that_differ_only_in_type_are_one(daemon, tmp_path):
    source = coco(tmp_path, [{"image_id": id} for id in (1, 1.0, "1", "001")])
    assert read(daemon, source, "boxes") == [[[1, 2, 4, 6]] * 4]


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"image_id": 7}, "no image's id"),
        ({"bbox": None}, "with no bbox"),
        ({"bbox": [1, 2, 0, 4]}, "no area"),
        ({"iscrowd": 1}, "crowds"),
    ],
)
def test_dropped_annotations_are_counted_everywhere(daemon, tmp_path, odd, cause):
    source = coco(tmp_path, [odd, {}, odd])
    with pytest.warns(echod.DataWarning, match=rf"{cause}.*\(2, such as"):
        loader = daemon.loader(source=source, mode="eval")
    with loader:
        assert next(loader)["boxes"][0].tolist() == [[1, 2, 4, 6]]
        (notice,) = json.loads(echoctl("inspect", source, "--json"))["notices"]
        assert (cause in notice["cause"], notice["count"]) == (True, 2)
        assert loader.stats()["warnings"] == [notice["message"]]


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"image_id": "1.jpg"}, "no annotation's image_id"),
        ({"bbox": []}, "none of its 1 annotations has a bbox"),
    ],
)
def test_annotations_of_which_none_is_usable_are_refused(daemon, tmp_path, odd, message):
    with pytest.raises(echod.Error, match=message):
        read(daemon, coco(tmp_path, [odd]))


def test_a_stated_size_must_be_the_decoded_one(daemon, tmp_path):
    source = coco(tmp_path, [{}], [{"id": 1, "file_name": "1.jpg", "width": 10, "height": 20}])
    exif = Image.Exif()
    exif[274] = 6
    (tmp_path / "1.jpg").write_bytes(encode(picture(0, (20, 10)), exif=exif))
    with pytest.raises(echod.Error, match=r'of 10x20, but it decodes to 20x10.*"exif": true'):
        read(daemon, source)
    assert "10x20" in echoctl("inspect", source, "--verify", status=1)
    fields = {"image": {"as": "image", "exif": True}, "boxes": {"as": "boxes"}}
    assert read(daemon, source, "boxes", fields=fields) == [[[1, 2, 4, 6]]]


def test_one_image_that_is_missing_or_resized_is_a_bad_sample(daemon, tmp_path):
    images = [{"id": i, "file_name": f"{i}.jpg", "width": 20, "height": 10} for i in range(80)]
    images[70]["width"] = 40
    source = coco(folder(tmp_path, *(f"{i}.jpg" for i in range(1, 80))), [{"image_id": 70}], images)
    with pytest.warns((echod.DataWarning, echod.BadSampleWarning)) as caught:
        assert len(read(daemon, source, "boxes")) == 78
    assert re.search(
        "files are missing.*0.jpg: the file is missing.*70.jpg: .*40x10",
        " ".join(str(w.message) for w in caught),
    )


def test_images_under_a_stale_prefix_are_found_if_their_names_differ(daemon, tmp_path):
    images = [{"id": 1, "file_name": "..\\upload\\4\\1.jpg"}]
    with pytest.warns(echod.DataWarning, match="by their names alone"):
        assert read(daemon, coco(tmp_path, [{}], images), "labels") == [[1]]
    with pytest.raises(echod.Error, match=r"several are named 1\.jpg"):
        read(daemon, coco(tmp_path, [{}], [*images, {"id": 2, "file_name": "/old/1.jpg"}]))


def test_other_encodings_of_coco_are_named(daemon, tmp_path):
    with pytest.warns(echod.DataWarning, match="not UTF-8"):
        read(daemon, coco(tmp_path, [{}], name="café"), "labels")
    text = coco(tmp_path, [{}]).read_text()
    for data, message in [
        (text.encode("utf-16"), "not UTF-8"),
        (f"// a\n{text}".encode(), "not valid JSON.* line 1"),
        (f"{text}\n{text}".encode(), "not valid JSON.* line 2"),
    ]:
        (tmp_path / "a.json").write_bytes(data)
        with pytest.raises(echod.Error, match=message):
            read(daemon, tmp_path / "a.json")


def shard(path, *members):
    return write_shard(
        path / "a.tar", [(name.split(".")[0], {name.split(".")[1]: data}) for name, data in members]
    )


def test_advice_about_a_label_outside_the_classes_works(daemon, tmp_path):
    source = shard(tmp_path, ("a.cls", b"1"), ("b.cls", b"2"))
    with pytest.warns(echod.BadSampleWarning, match='label 2, outside the 2 classes.*"offset": -1'):
        assert read(daemon, source, classes=["x", "y"]) == [1]
    assert read(
        daemon, source, classes=["x", "y"], fields={"label": {"as": "int", "offset": -1}}
    ) == [0, 1]
    source = shard(tmp_path, ("a.cls", b"1"), ("b.cls", b"-1"), ("b.json", b'{"width": 9}'))
    with pytest.warns(echod.BadSampleWarning, match='make it the field\'s "default"'):
        read(daemon, source, classes=["x", "y"])
    fields = {
        "label": {"as": "int", "default": -1},
        "w": {"from": "json.width", "as": "int", "default": 5},
    }
    assert read(daemon, source, classes=["x", "y"], fields=fields) == [1, -1]


def test_members_may_hold_names_marks_and_nan(daemon, tmp_path):
    about = b'{"n": 3, "a": NaN, "b": -Infinity, "s": "\\"NaN", "tags": ["cat", "dog"]}'
    source = shard(
        tmp_path, ("a.cls", b"cat\n"), ("a.txt", b"\xef\xbb\xbfan owl"), ("a.json", about)
    )
    with pytest.raises(echod.Error, match=r'not a whole number, but "cat".*"classes"'):
        read(daemon, source)
    assert read(daemon, source, classes=["dog", "cat"]) == [1]
    for field, wanted in [
        ({"as": "text"}, "an owl"),
        ({"from": "json.n", "as": "int"}, 3),
        ({"from": "json.s", "as": "text"}, '"NaN'),
        ({"from": "json.tags", "as": "multi_hot"}, [1, 0, 1]),
    ]:
        assert read(daemon, source, "x", fields={"x": field}, classes=["dog", "ant", "cat"]) == [
            wanted
        ]


def test_a_stray_member_does_not_replace_a_samples_own(daemon, tmp_path):
    source = shard(
        tmp_path,
        ("a.cls", b"9"),
        ("b.jpg", PHOTO),
        ("b.cls", b"1"),
        ("a.jpg", PHOTO),
        ("a.cls", b"2"),
    )
    with (
        pytest.warns(echod.DataWarning, match="keys come again"),
        pytest.warns(echod.BadSampleWarning, match="sample a: .*has only: cls"),
    ):
        assert read(daemon, source) == [1, 2]


@pytest.mark.parametrize("order", ["global", "shards"])
def test_skipped_links_are_counted_also_from_a_saved_index(tmp_path, order):
    source = write_shard(tmp_path / "a.tar", labelled(1))
    with tarfile.open(source, "a") as tar:
        for extension in ("jpg", "cls"):
            link = tarfile.TarInfo(f"1.{extension}")
            link.type, link.linkname = tarfile.LNKTYPE, f"000000.{extension}"
            tar.addfile(link)
    with Daemon() as daemon:
        for seed in range(2):
            with pytest.warns(echod.DataWarning, match=r"links in tar files.*\(2, such as"):
                read(daemon, source, order=order, seed=seed)
        assert "the saved index is fresh" in daemon.log


def test_a_rank_whose_shards_are_empty_gets_records_of_the_others(daemon, tmp_path):
    write_shard(tmp_path / "0.tar", [])
    write_shard(tmp_path / "1.tar", labelled(8, (8, 8)))
    with pytest.warns(echod.DataWarning, match="shards hold no sample"):
        ranks = [
            daemon.loader(
                source=tmp_path, order="shards", batch_size=4, rank=r, world_size=2, job="j"
            )
            for r in range(2)
        ]
    assert sorted(id for rank in ranks for id in next(rank).ids) == list(range(8))


def test_advice_about_an_empty_class_keeps_the_labels(daemon, tmp_path):
    folder(tmp_path, "a/0.jpg", "b/.keep", "c/0.jpg")
    with pytest.raises(echod.Error, match='"b" holds no image') as refusal:
        read(daemon, tmp_path)
    advised = json.loads(re.search(r"\[.*\]", str(refusal.value))[0])
    with pytest.warns(echod.DataWarning, match="classes have no image"):
        assert read(daemon, tmp_path, classes=advised) == [0, 2]


def test_a_validation_set_that_lacks_a_class_is_noticed(daemon, tmp_path):
    folder(
        tmp_path, "train/a/0.jpg", "train/b/0.jpg", "train/c/0.jpg", "val/a/0.jpg", "val/c/0.jpg"
    )
    with pytest.warns(echod.DataWarning, match='"c" is 1 here, and 2 in .*train'):
        read(daemon, tmp_path / "val")
    (tmp_path / "val.csv").write_text("image,label\nval/a/0.jpg,a\nval/c/0.jpg,c\n")
    with daemon.loader(source=tmp_path / "train", batch_size=1) as training:
        with pytest.warns(echod.DataWarning, match='"c" is 1 here, and 2 in the stream'):
            read(daemon, tmp_path / "val.csv")
        assert read(daemon, tmp_path / "val.csv", classes=training.classes) == [0, 2]


def test_shards_and_class_folders_side_by_side_are_told_apart(daemon, tmp_path):
    folder(tmp_path, "cat/0.jpg", "dog/0.jpg")
    write_shard(tmp_path / "cat.tar", [("0", {"jpg": PHOTO, "cls": b"7"})])
    with pytest.warns(echod.DataWarning, match=r"unpacked.*cat\.tar"):
        assert read(daemon, tmp_path) == [0, 1]
    (tmp_path / "cat.tar").rename(tmp_path / "part-0.tar")
    with pytest.warns(echod.DataWarning, match='folders of images are skipped.*"format": "folder"'):
        assert read(daemon, tmp_path) == [7]
    assert read(daemon, tmp_path, format="folder") == [0, 1]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["train/a/0.jpg", "val/a/0.jpg"], "named like splits"),
        (["images/0.jpg", "masks/0.png"], "images and their masks"),
        (["a/0.jpg", "a/1.avif"], "an extension that"),
        (["a/0.jpg", "1.jpg"], "beside the class folders"),
    ],
)
def test_what_a_folder_passes_over_is_named(daemon, tmp_path, names, cause):
    with pytest.warns(echod.DataWarning, match=cause):
        read(daemon, folder(tmp_path, *names))


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.txt", b"To be or not.\n", "text"),
        ("a.bin", "Être, ou ne pas être.\n".encode() * 64, "text"),
        ("a.jsonl", b'{"text": "a"}\n' * 64, "text"),
        ("a.bin", b"PAR1" + bytes(64), "Parquet"),
        ("a.bin", b"\xff\xff\xff\xff\x08\1\0\0\x10" + bytes(63), "Arrow"),
    ],
)
def test_other_files_are_not_taken_for_bare_tokens(daemon, tmp_path, name, data, kind):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(echod.Error, match=f"{name}: it is .*{kind}"):
        read(daemon, tmp_path / name, sequence_length=2, dtype="uint16")


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("data-00000-of-00001.arrow", b"\xff" * 4, "Arrow"),
        ("shard.00000.mds", bytes(600), "MDS"),
        ("a.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("a.avif", b"\0\0\0\x1cftypavif", "AVIF"),
    ],
)
def test_kinds_that_echod_doesnt_read_are_named(daemon, tmp_path, name, data, kind):
    (tmp_path / name).write_bytes(data)
    for source in (tmp_path, tmp_path / name):
        with pytest.raises(echod.Error, match=f"{name}: .*{kind}.*echod.torch.DataLoader"):
            read(daemon, source)


def test_one_odd_sample_doesnt_end_a_run(daemon, tmp_path):
    def npy(dtype):
        np.save(out := io.BytesIO(), np.zeros(2, dtype))
        return out.getvalue()

    for odd in (150,):
        source = write_shard(
            tmp_path / f"{odd}.tar",
            [(f"{i:03}", {"npy": npy("f8" if i == odd else "f4")}) for i in range(200)],
        )
        with pytest.warns(echod.BadSampleWarning, match=f"sample {odd:03}: .*float64"):
            assert len(read(daemon, source, "a", fields={"a": {"as": "npy"}})) == 199


def test_texts_may_be_far_longer_than_the_first(daemon, tmp_path):
    lengths = [10] * 16 + [400_000] * 64
    source = write_shard(
        tmp_path / "a.tar", [(f"{i:03}", {"txt": b"a" * n}) for i, n in enumerate(lengths)]
    )
    assert [
        len(text) for text in read(daemon, source, "text", order="shards", batch_size=80)
    ] == lengths
