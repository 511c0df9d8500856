"""Shards, patterns, folders and fields."""

import io
import json
import shutil
import subprocess
import tarfile

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from harness import Daemon, echoctl, jpeg, labelled, write_shard, write_shards

SIZE = (12, 10)
KEY = {"from": "__key__", "as": "text"}
KEYED = {"image": {"as": "image"}, "label": {"as": "int"}, "key": KEY}


def read_all(daemon, source, **settings):
    with daemon.loader(source=source, mode="eval", batch_size=500, **settings) as loader:
        (batch,) = loader
    return batch


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def check(batch, samples):
    assert batch["key"] == [key for key, _ in samples]
    assert batch["label"].tolist() == [int(members["cls"]) for _, members in samples]
    assert np.array_equal(batch["image"], [pixels(members["jpg"]) for _, members in samples])


@pytest.mark.parametrize("kind", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_tar_format_gives_long_and_foreign_names(daemon, tmp_path, kind):
    keys = ["plain", "./d.1/a", "deep/" * 25 + "x", "größe 写真", "plain"]
    if kind != tarfile.USTAR_FORMAT:
        keys.append("long" * 200)
    samples = [(key, members) for key, (_, members) in zip(keys, labelled(9, SIZE))]
    check(read_all(daemon, write_shard(tmp_path / "a.tar", samples, kind), fields=KEYED), samples)


@pytest.mark.parametrize("kind", ["gnu", "ustar", "posix", "v7"])
def test_an_untidy_folder_packed_by_gnu_tar(daemon, tmp_path, kind):
    samples = [(f"./data/{key}", members) for key, members in labelled(4, SIZE)]
    root = tmp_path / "root"
    (root / "data").mkdir(parents=True)
    for key, members in samples:
        (root / f"{key}.JPG").write_bytes(members["jpg"])
        (root / f"{key}.cls").write_bytes(b"\xef\xbb\xbf " + members["cls"] + b"\r\n")
    for name in ("README", ".DS_Store", "._000001.JPG"):
        (root / "data" / name).write_text("no sample")
    (root / "data/000002.link").symlink_to("README")
    command = ["tar", "--sort=name", f"--format={kind}", "-cf", tmp_path / "a.tar", "-C", root, "."]
    subprocess.run(command, check=True)
    check(read_all(daemon, tmp_path / "a.tar", fields=KEYED), samples)


def test_samples_past_8_gib_are_found(daemon, tmp_path):
    samples = labelled(2, SIZE)
    filler = tarfile.TarInfo("filler")
    filler.size = 9 << 30
    with open(tmp_path / "a.tar", "wb") as shard:
        shard.write(filler.tobuf(tarfile.GNU_FORMAT))
        shard.seek(filler.size, io.SEEK_CUR)
        with open(write_shard(tmp_path / "rest", samples), "rb") as rest:
            shard.write(rest.read())
    check(read_all(daemon, tmp_path / "a.tar", fields=KEYED), samples)


def test_all_ways_to_name_shards_agree(daemon, tmp_path, monkeypatch):
    folder = tmp_path / "set [v2] {a,b}"
    folder.mkdir()
    samples = labelled(9, SIZE)
    braces = write_shards(folder, samples)
    paths = sorted(folder.iterdir())
    monkeypatch.chdir(folder)
    monkeypatch.setenv("WDS_SET", str(folder))
    monkeypatch.setenv("HOME", str(folder))
    for source in [
        braces,
        folder,
        paths,
        f"{folder}/part-*.tar",
        "::".join(map(str, paths)),
        [f"file://{paths[0]}", "part-000{1,2}.tar"],
        "./part-????.tar",
        "${SET}/*.tar",
        "~/*.tar",
    ]:
        check(read_all(daemon, source, fields=KEYED), samples)


def test_python_and_echoctl_split_a_list_alike(daemon, tmp_path, monkeypatch):
    names = ["[a.tar", "u@[::1].tar", "[fe80::1%25eth0].tar", "b.tar"]
    samples = labelled(len(names), SIZE)
    for name, sample in zip(names, samples):
        write_shard(tmp_path / name, [sample])
    monkeypatch.chdir(tmp_path)
    for prefix in ("", f"file://{tmp_path}/"):
        source = "::".join(prefix + name for name in names)
        check(read_all(daemon, source, fields=KEYED), samples)
        assert json.loads(echoctl("inspect", source, "--json"))["samples"] == len(names)


def test_more_shards_than_descriptors(tmp_path):
    samples = labelled(300, SIZE)
    source = write_shards(tmp_path, samples, count=300)
    with Daemon(wrapper=[shutil.which("prlimit"), "--nofile=200"]) as daemon:
        check(read_all(daemon, source, fields=KEYED), samples)


@pytest.mark.parametrize(
    ("members", "fields"),
    [
        ({"jpeg": jpeg(0), "cls": b"1", "txt": b"a"}, ["image", "label"]),
        ({"jpg": jpeg(0), "txt": b"a", "json": b"{}"}, ["image", "text"]),
        ({"left.jpg": jpeg(0)}, ["image"]),
        ({"txt": b"a"}, ["text"]),
    ],
)
def test_default_fields_follow_the_first_samples(daemon, tmp_path, members, fields):
    assert list(read_all(daemon, write_shard(tmp_path / "a.tar", [("k", members)]))) == fields


@pytest.mark.parametrize("point", ["after_read", "after_decode", "after_batch"])
def test_every_kind_of_field_echoes(daemon, tmp_path, point):
    def sample(i):
        about = {"n": i, "deep": {"score": i / 4}, "name": f"é{i}", "hash": 2**64 + i}
        text = {"txt" if i % 2 else "caption": ("ü\0" * i).encode(), "bin": bytes([255] * i)}
        return str(i), {"json": json.dumps(about).encode(), **text}

    fields = {
        "n": {"from": "json.n", "as": "int", "offset": -1},
        "score": {"from": "json.deep.score", "as": "float"},
        "name": {"from": "json.name", "as": "text"},
        "text": {"from": "txt;caption", "as": "text"},
        "raw": {"from": "bin", "as": "bytes"},
    }
    shard = write_shard(tmp_path / "a.tar", [sample(i) for i in range(40)])
    echo = {"factor": 3, "at": point}
    with daemon.loader(source=shard, batch_size=5, fields=fields, echo=echo) as loader:
        for batch in [*loader, *loader, *loader]:
            assert list(batch) == list(fields)
            assert (batch["n"].dtype, batch["score"].dtype) == (np.int64, np.float32)
            for row, i in enumerate(batch.ids.tolist()):
                wanted = [i - 1, i / 4, f"é{i}", "ü\0" * i, bytes([255] * i)]
                assert [column[row] for column in batch.values()] == wanted


@pytest.fixture
def image_folder(tmp_path):
    names = ["b/2.jpg", "b/10.JPEG", "b/sub/0.jpg", "b/sub-x/0.jpg", "b/sub/in/0.jpg", "b/z.jpg"]
    for i, name in enumerate([*names, "B/x.jpg", "ä cat/1.jpg"]):
        path = tmp_path / "root" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(jpeg(i, SIZE))
    (tmp_path / "root/b/notes.txt").write_text("not an image")
    (tmp_path / "root/linked").symlink_to("B")
    return tmp_path / "root"


def test_a_folder_has_the_order_and_labels_of_torchvision(daemon, image_folder):
    reference = ImageFolder(image_folder)
    wanted = [np.asarray(image) for image, _ in reference]
    (image_folder / ".ipynb_checkpoints").mkdir()
    (image_folder / "b/._2.jpg").write_text("macOS wrote this")
    with daemon.loader(source=image_folder, mode="eval") as loader:
        (batch,) = loader
    assert loader.classes == reference.classes
    assert batch["label"].tolist() == reference.targets
    assert np.array_equal(batch["image"], wanted)
    assert "hidden folders are skipped" in daemon.log


def test_classes_choose_the_folders_and_their_labels(daemon, image_folder):
    fields = {"label": {"as": "int"}, "name": {"from": "cls", "as": "text"}, "path": KEY}
    batch = read_all(daemon, image_folder, classes=["ä cat", "absent", "B"], fields=fields)
    assert (batch["label"].tolist(), batch["name"]) == ([0, 2], ["ä cat", "B"])
    assert batch["path"] == [f"{image_folder}/ä cat/1.jpg", f"{image_folder}/B/x.jpg"]


def test_images_without_class_folders_have_no_label(daemon, image_folder):
    assert list(read_all(daemon, image_folder / "B")) == ["image"]
    assert len(read_all(daemon, f"{image_folder}/b/*.jpg")["image"]) == 2


def test_a_stream_is_indexed_again_only_when_its_files_have_changed(daemon, tmp_path):
    for count in (3, 3, 5):
        if count == 5 or not (tmp_path / "a.tar").exists():
            write_shard(tmp_path / "a.tar", labelled(count, SIZE))
        assert len(read_all(daemon, tmp_path / "a.tar").ids) == count
    assert daemon.log.count("samples in 1 files") == 2
