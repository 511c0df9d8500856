"""echoctl pack and inspect."""

import io
import json

import numpy as np
import pytest
import webdataset
from PIL import Image

from formats import write_coco
from harness import echoctl, encode, jpeg, labelled, picture, rows_of, write_shard


@pytest.fixture
def folder(tmp_path):
    for i in range(60):
        path = tmp_path / "in" / ("cats", "dogs", "gnüs")[i // 20] / f"{i:02}.v2.JPEG"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(picture(i), "PNG") if i == 7 else jpeg(i))
    return tmp_path / "in"


def test_webdataset_reads_what_pack_writes(daemon, folder, tmp_path):
    report = json.loads(echoctl("pack", folder, tmp_path / "out", "--shards", 4, "--json"))
    samples = list(webdataset.WebDataset(report["source"], shardshuffle=False))
    assert len({sample["__key__"] for sample in samples}) == report["samples"] == 60
    for sample in samples:
        path = folder / json.loads(sample["json"])["file"]
        assert sample["png" if path.name.startswith("07") else "jpg"] == path.read_bytes()
        assert int(sample["cls"]) == int(path.name[:2]) // 20
    assert len({sample["cls"] for sample in samples[:15]}) == 3
    assert daemon.loader(source=tmp_path / "out", augment="imagenet", batch_size=2).classes == [
        "cats",
        "dogs",
        "gnüs",
    ]
    assert "holds shards already" in echoctl("pack", folder, tmp_path / "out", status=1)


def test_echod_reads_what_webdataset_writes(daemon, tmp_path):
    pictures = [picture(i, (12, 9)) for i in range(5)]
    for name in ("a.tar", "a.tar.gz"):
        with webdataset.TarWriter(str(tmp_path / name)) as writer:
            for i, image in enumerate(pictures):
                writer.write({"__key__": f"d/{i}", "png": image, "cls": i, "npy": np.arange(3) * i})
        fields = {"image": {"as": "image"}, "label": {"as": "int"}, "array": {"as": "npy"}}
        (batch,) = daemon.loader(source=tmp_path / name, mode="eval", fields=fields)
        assert np.array_equal(batch["image"], np.stack(pictures))
        assert np.array_equal(batch["array"], np.outer(batch["label"], np.arange(3)))


def test_a_size_cap_keeps_orientation_and_loses_nothing(folder, tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    (folder / "cats/turned.jpg").write_bytes(encode(picture(0, (200, 100)), exif=exif))
    (folder / "cats/broken.jpg").write_bytes(b"no image")
    echoctl("pack", folder, tmp_path / "out", "--max-side", 64)
    samples = webdataset.WebDataset(str(tmp_path / "out/shard-000000.tar"), shardshuffle=False)
    files = {json.loads(s["json"])["file"]: s.get("jpg") or s["png"] for s in samples}
    assert files.pop("cats/broken.jpg") == b"no image"
    images = {name: Image.open(io.BytesIO(data)) for name, data in files.items()}
    assert (len(images), max(max(image.size) for image in images.values())) == (61, 64)
    assert (images["cats/turned.jpg"].size, images["cats/turned.jpg"].getexif()[0x112]) == (
        (64, 32),
        6,
    )


def test_packed_coco_gives_the_same_boxes(daemon, tmp_path):
    path, _ = write_coco(tmp_path)
    echoctl("pack", path, tmp_path / "out", "--max-side", 100)
    settings = {"mode": "eval", "augment": "ssd"}
    loaders = [daemon.loader(source=source, **settings) for source in (path, tmp_path / "out")]
    assert loaders[0].classes == loaders[1].classes
    for field in ("boxes", "labels"):
        wanted, got = (
            sorted(row.astype(float).round(2).tolist() for row in rows_of(loader, field))
            for loader in loaders
        )
        assert got == wanted


def test_inspect(folder, tmp_path):
    report = json.loads(echoctl("inspect", folder, "--json"))
    assert (report["format"], report["samples"], report["classes"]) == (
        "folder",
        60,
        ["cats", "dogs", "gnüs"],
    )
    assert report["fields"]["label"]["value"] == {"least": 0, "mean": 1, "most": 2}
    assert (
        40
        <= report["fields"]["image"]["width"]["least"]
        < report["fields"]["image"]["width"]["most"]
        < 100
    )
    samples = labelled(600)
    for i in (599, 3, 301):
        samples[i] = (f"\x1b[31m{i}", {"jpg": samples[i][1]["jpg"][:-9], "cls": b"1"})
    shard = write_shard(tmp_path / "a.tar", samples)
    for source in (shard, f"pipe:cat {shard}"):
        report = json.loads(echoctl("inspect", source, "--verify", "--json", status=1))
        assert (report["samples"], [bad["sample"] for bad in report["bad"]]) == (600, [3, 301, 599])
    assert r"a.tar: sample \x1b[31m301: the JPEG is cut short" in echoctl(
        "inspect", shard, "--verify", status=1
    )
    assert "mp, ten" in echoctl("inspect", write_shard(shard, [("k", {"mp": b"", "ten": b""})]))
    assert "No such file" in echoctl("inspect", tmp_path / "nothing", status=1)
    assert 'did you mean "format"' in echoctl("inspect", shard, "--fromat", "coco", status=2)
