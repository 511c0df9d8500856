"""TFRecord, token files, arrays, kinds of images, untidy shards and the saved index."""

import gzip
import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

import echod
from formats import example, npy, tfrecords
from harness import (
    POINTS,
    Daemon,
    digests,
    encode,
    jpeg,
    labelled,
    picture,
    rows_of,
    take,
    write_shard,
)


def evaluate(daemon, source, field, **settings):
    with daemon.loader(source=source, mode="eval", **settings) as loader:
        return rows_of(loader, field)


@pytest.mark.parametrize(
    ("image", "label"), [("image", "label"), ("image/encoded", "image/class/label")]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_tfrecords_need_no_configuration(daemon, tmp_path, image, label, pack):
    pictures = [picture(i, (9, 7)) for i in range(12)]
    records = [
        example({label: [i - 3], image: encode(p, "PNG")}, i % 2) for i, p in enumerate(pictures)
    ]
    for i, part in enumerate([records[:5], [], records[5:]]):
        (tmp_path / f"train-0000{i}-of-00003").write_bytes(pack(tfrecords(part)))
    assert np.array_equal(evaluate(daemon, tmp_path, "image"), np.stack(pictures))
    assert evaluate(daemon, tmp_path, "label") == list(range(-3, 9))
    assert sorted(next(daemon.loader(source=tmp_path, batch_size=12)).ids) == list(range(12))


def test_every_kind_of_feature(daemon, tmp_path):
    path = tmp_path / "a"
    features = [
        {
            "f": [i / 2],
            "t": ["é".encode() * i] * (1 + i // 3),
            "v": [0.5, i],
            "r": [7] * i,
            "m": [4] * (i % 2),
        }
        for i in range(4)
    ]
    path.write_bytes(tfrecords([example(f) for f in features]))
    kinds = {"f": "float", "t": "text", "v": "npy", "r": "npy", "m": "int"}
    fields = {name: {"from": name, "as": kind} for name, kind in kinds.items()}
    fields["m"]["default"] = -1
    (batch,) = daemon.loader(source=path, mode="eval", fields=fields)
    assert batch["f"].tolist() == [0, 0.5, 1, 1.5]
    assert batch["t"] == ["", "é", "éé", "ééé\nééé"]
    assert batch["v"].tolist() == [[0.5, i] for i in range(4)]
    assert [row.tolist() for row in batch["r"]] == [[], [7], [7, 7], [7, 7, 7]]
    assert batch["m"].tolist() == [-1, 4, -1, 4]
    with pytest.raises(echod.Error, match="not one number, but 2; take it as npy"):
        daemon.loader(source=path, mode="eval", fields={"v": {"from": "v", "as": "float"}})
    with pytest.raises(echod.Error, match="comes from x, but the sample has only: f, t, v"):
        daemon.loader(source=path, mode="eval", fields={"x": {"from": "x", "as": "float"}})


@pytest.mark.parametrize("order", ["global", "shards"])
def test_record_checksums(daemon, tmp_path, order):
    path = tmp_path / "a.tfrecord"
    whole = tfrecords([example({"label": [i]}) for i in range(10)])
    each = len(whole) // 10

    def flip(at):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])

    flip(4 * each - 5)
    with pytest.warns(echod.BadSampleWarning, match="a.tfrecord: record 3: .*wrong checksum"):
        assert evaluate(daemon, path, "label", order=order) == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    flip(4 * each)
    with pytest.raises(echod.Error, match=f"a.tfrecord: damaged record header at byte {4 * each}"):
        evaluate(daemon, path, "label", order=order, seed=1)
    path.write_bytes(whole[:-3])
    with pytest.raises(echod.Error, match=r"a\.tfrecord: the shard is cut short"):
        evaluate(daemon, path, "label", order=order, seed=2)


def write_tokens(path, kind, tokens):
    """Returns the source and the settings that it needs."""
    data = tokens.tobytes()
    if kind == "llm.c":
        magic = (20240520, 1) if tokens.itemsize == 2 else (20240801, 7)
        data = struct.pack("<3i", *magic, len(tokens)).ljust(1024, b"\0") + data
    elif kind == "megatron":
        head = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8 if tokens.itemsize == 2 else 4, 2, 2)
        path.with_suffix(".idx").write_bytes(
            head + struct.pack("<2i4q", 5, len(tokens) - 5, 0, 5 * tokens.itemsize, 0, 2)
        )
    path.write_bytes(npy(tokens) if kind == "npy" else data)
    return {
        "source": path.with_suffix("") if kind == "megatron" else path,
        "dtype": tokens.dtype.name if kind == "bare" else None,
    }


@pytest.mark.parametrize("kind", ["bare", "llm.c", "megatron", "npy"])
@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_token_windows(daemon, tmp_path, kind, dtype):
    base = 60_000 if dtype == "uint16" else 100_000
    settings = write_tokens(tmp_path / "t.bin", kind, np.arange(base, base + 1001, dtype=dtype))
    (batch,) = daemon.loader(**settings, sequence_length=50, mode="eval")
    assert batch["input"].dtype == np.int64
    assert np.array_equal(batch["input"], np.arange(base, base + 1000).reshape(20, 50))
    assert np.array_equal(batch["target"], batch["input"] + 1)
    origins = set()
    for batch in take(daemon.loader(**settings, sequence_length=50, batch_size=19), 8):
        starts = np.sort(batch["input"][:, 0])
        assert (np.diff(starts) == 50).all()
        assert (np.diff(batch["target"]) == 1).all()
        origins.add(starts[0])
    assert len(origins) > 4


@pytest.mark.parametrize("at", POINTS)
def test_tokens_echo_at_every_point(daemon, tmp_path, at):
    settings = write_tokens(tmp_path / "t.bin", "bare", np.arange(200_000, dtype="uint32"))
    loader = daemon.loader(
        **settings, sequence_length=16, batch_size=8, echo={"factor": 3, "at": at}
    )
    rows = np.concatenate([batch["input"] for batch in take(loader, 400)])
    assert (np.diff(rows) == 1).all()
    assert {int((rows[:, 0] == start).sum()) for start in rows[:500, 0]} == {3}


def test_tokens_past_4_gib(daemon, tmp_path):
    path, length = tmp_path / "t.bin", 1 << 16
    with path.open("wb") as file:
        file.truncate(5 * 10**9)
    tokens = np.memmap(path, "uint16", "r+")
    for window in (32767, 32768, 38000):
        tokens[window * length : (window + 1) * length] = np.arange(length) % 251 + window
    tokens.flush()
    loader = daemon.loader(
        source=path, dtype="uint16", sequence_length=length, mode="eval", batch_size=1
    )
    for window in (32767, 32768, 38000):
        loader.load_state_dict({**loader.state_dict(), "step": window})
        batch = next(loader)
        assert np.array_equal(batch["input"][0], np.arange(length) % 251 + window)
        assert np.array_equal(batch["target"][0], tokens[window * length + 1 :][:length])


def test_token_files_that_cannot_be_read(daemon, tmp_path):
    path = tmp_path / "t.bin"
    path.write_bytes(bytes(1001))
    for settings, cause in [
        ({}, 'need "sequence_length"'),
        ({"sequence_length": 4}, '"dtype" must say'),
        ({"sequence_length": 4, "dtype": "uint16"}, "no whole number of uint16"),
    ]:
        with pytest.raises(echod.Error, match=f"t.bin: .*{cause}"):
            daemon.loader(source=path, **settings)
    write_tokens(path, "llm.c", np.arange(999, dtype="uint16"))
    os.truncate(path, 2000)
    with pytest.raises(echod.Error, match="has 2000 bytes, but its header or index says 3022"):
        daemon.loader(source=path, sequence_length=4)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", ">i2", "u4", "i8", "f2", ">f4", "f8"])
@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)])
def test_arrays(daemon, tmp_path, dtype, shape):
    arrays = np.random.default_rng(0).integers(0, 100, (6, *shape)).astype(dtype)
    files = [npy(np.array(a, dtype, order="F" if i % 2 else "C")) for i, a in enumerate(arrays)]
    shard = write_shard(
        tmp_path / "a.tar", [(f"{i}", {"npy": data}) for i, data in enumerate(files)]
    )
    (batch,) = daemon.loader(source=shard, mode="eval", fields={"a": {"as": "npy"}})
    assert batch["a"].dtype == np.dtype(dtype).newbyteorder("=")
    assert np.array_equal(batch["a"], arrays)


def test_an_array_of_another_shape_is_bad_unless_ragged(daemon, tmp_path):
    arrays = [np.full((3 if i == 777 else 2, 2), i) for i in range(800)]
    shard = write_shard(
        tmp_path / "a.tar",
        [(f"{i}", {"npy.gz": gzip.compress(npy(a))}) for i, a in enumerate(arrays)],
    )
    with pytest.raises(
        echod.Error,
        match=r'sample 777: .*int64 \[3, 2\] here, but int64 \[2, 2\].*"ragged".*comes from "',
    ):
        evaluate(daemon, shard, "a", fields={"a": {"as": "npy"}}, on_error="fail")
    got = evaluate(daemon, shard, "a", fields={"a": {"as": "npy", "ragged": True}})
    assert [a.tolist() for a in got] == [a.tolist() for a in arrays]


def test_a_value_far_longer_than_the_first_ones(daemon, tmp_path):
    texts = [b"x" * (20 << 20 if i == 30 else 1) for i in range(40)]
    source = "pipe:cat " + write_shard(
        tmp_path / "a.tar", [(f"{i}", {"txt": t}) for i, t in enumerate(texts)]
    )
    assert evaluate(daemon, source, "text") == [text.decode() for text in texts]
    with pytest.raises(echod.Error, match='set its "max_bytes"'):
        evaluate(daemon, source, "text", batch_size=4)
    assert (
        evaluate(
            daemon, source, "t", fields={"t": {"from": "txt", "as": "bytes", "max_bytes": "1M"}}
        )
        == texts
    )


@pytest.mark.parametrize("channels", [3, 1])
def test_images_come_out_as_pillow_gives_them(daemon, tmp_path, channels):
    image = picture(1, (45, 31))
    see_through = image.convert("RGBA")
    see_through.putalpha(picture(2, (45, 31)).convert("L").point(lambda a: a | 1))
    files = [encode(image.convert(mode), "PNG") for mode in ("1", "L", "P", "RGB", "LA")]
    files += [encode(see_through, kind) for kind in ("PNG", "WEBP")]
    files += [
        encode(image.quantize(4), "PNG", transparency=1),
        encode(image, "WEBP", lossless=True),
    ]
    files += [encode(image, "WEBP", save_all=True, append_images=[picture(3, (45, 31))])]
    plain = jpeg(0, (45, 31))
    files += [plain + b"trailing", plain[:20] + b"junk" + plain[20:], encode(image.convert("CMYK"))]
    shard = write_shard(
        tmp_path / "a.tar", [(f"{i}", {"jpg": data}) for i, data in enumerate(files)]
    )
    got = evaluate(daemon, shard, "i", fields={"i": {"as": "image", "channels": channels}})
    for data, pixels in zip(files, got, strict=True):
        wanted = Image.open(io.BytesIO(data)).convert("RGBA").convert("RGB")
        assert np.array_equal(pixels.squeeze(), wanted.convert("RGB" if channels == 3 else "L"))


def test_deep_grey_is_scaled_and_short_files_are_named(daemon, tmp_path):
    levels = np.arange(0, 65536, 256, dtype="uint16").reshape(16, 16)
    files = [encode(Image.fromarray(levels), "PNG")] * 9
    files += [files[0][:-30], encode(picture(0, (16, 16)), "WEBP")[:-30]]
    shard = write_shard(
        tmp_path / "a.tar", [(f"{i}", {"png": data}) for i, data in enumerate(files)]
    )
    with pytest.warns(echod.BadSampleWarning):
        (batch,) = daemon.loader(source=shard, mode="eval")
    assert np.array_equal(batch["image"][0, :, :, 0], levels >> 8)
    causes = [
        "PNG: it is cut short",
        "WebP: it is cut short",
    ]
    assert all(cause in bad.message for cause, bad in zip(causes, sorted(batch.bad), strict=True))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientation_on_request(daemon, tmp_path, kind):
    files = []
    for orientation in range(10):
        exif = Image.Exif()
        exif[0x112] = orientation
        files.append(encode(picture(orientation, (40, 30)), kind, exif=exif))
    shard = write_shard(
        tmp_path / "a.tar", [(f"{i}", {"jpg": data}) for i, data in enumerate(files)]
    )
    fields = {"stored": {"as": "image"}, "upright": {"as": "image", "exif": True}}
    (batch,) = daemon.loader(
        source=shard, mode="eval", fields=fields, augment=[{"op": "center_crop", "size": [20, 26]}]
    )
    for name, turn in (("stored", lambda image: image), ("upright", ImageOps.exif_transpose)):
        for data, got in zip(files, batch[name]):
            image = turn(Image.open(io.BytesIO(data))).convert("RGB")
            x, y = (image.width - 26) // 2, (image.height - 20) // 2
            assert np.array_equal(got, image.crop((x, y, x + 26, y + 20)))


@pytest.mark.parametrize("io_backend", ["", "pread"])
def test_an_untidy_shard_gives_what_a_tidy_one_does(tmp_path, io_backend):
    samples = labelled(30, (8, 8))
    folder = "v1.0/" + "ünï" * 50
    members = [(".ipynb_checkpoints/x", {"jpg": b"no"}), ("./__MACOSX/x", {"jpg": b"no"})]
    for key, sample in samples:
        members += [
            (f"./{folder}/._{key}", {"jpg": b"no"}),
            (f"./{folder}/{key}", {"JPG": sample["jpg"]}),
        ]
    members += [
        (f"{folder}/{key}", {"cls": b" %s \r\n" % m["cls"]}) for key, m in reversed(samples)
    ]
    members += [(f"{folder}/{key}", {"txt": b"more"}) for key, _ in samples[::2]]
    with Daemon(env={"ECHOD_IO": io_backend}) as daemon:
        tidy = daemon.loader(source=write_shard(tmp_path / "a.tar", samples), batch_size=5, echo=2)
        untidy = daemon.loader(
            source=write_shard(tmp_path / "b.tar", members), batch_size=5, echo=2
        )
        assert digests(untidy, 20) == digests(tidy, 20)
        assert "files in hidden folders are skipped (2, such as " in daemon.log
        assert "b.tar: .ipynb_checkpoints/x.jpg)" in daemon.log


def test_the_index_is_saved_and_noticed_when_stale_or_damaged(tmp_path):
    shard = write_shard(tmp_path / "a.tar", [(f"{i}", {"cls": b"1"}) for i in range(2000)])

    def start():
        with Daemon("--state-dir", tmp_path / "state") as daemon:
            return sum(evaluate(daemon, shard, "label")), daemon.log

    assert "saved index" not in start()[1]
    (index,) = (tmp_path / "state").rglob("*.index")
    assert index.stat().st_size <= 17 * 2000
    total, log = start()
    assert (total, "index is fresh" in log) == (2000, True)
    index.write_bytes(index.read_bytes()[:999] + b"x" + index.read_bytes()[1000:])
    total, log = start()
    assert (total, "stale or damaged" in log) == (2000, True)
    write_shard(shard, [(f"{i}", {"cls": b"2"}) for i in range(2001)])
    total, log = start()
    assert (total, "stale or damaged" in log) == (4002, True)
    assert list(index.parent.iterdir()) == [index]
