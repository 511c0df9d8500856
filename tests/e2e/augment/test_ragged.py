"""Rows of different sizes: ragged images, and padded arrays."""

import json

import numpy as np
import pytest
import torch

import echod
import echod.torch
from formats import npy
from harness import POINTS, encode, picture, take, write_shard

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")

PHOTOS = [picture(i) for i in range(20)]
RAGGED = {"image": {"as": "image", "from": "jpg", "ragged": True}, "mask": {"as": "mask"}}


@pytest.fixture
def photos(tmp_path):
    samples = [
        (f"{i}", {"jpg": encode(each, "BMP"), "png": encode(each.getchannel(1), "PNG")})
        for i, each in enumerate(PHOTOS)
    ]
    return {"source": write_shard(tmp_path / "a.tar", samples), "batch_size": 4, "fields": RAGGED}


@pytest.mark.parametrize("point", POINTS)
def test_ragged_images_keep_their_sizes(daemon, photos, point):
    other = {"as": "image", "augment": [{"op": "random_resized_crop", "size": 8}, "flip"]}
    photos["fields"] = {**RAGGED, "other": other}
    echo = {"factor": 3, "at": point, "buffer": 8}
    with daemon.loader(**photos, augment=["flip"], echo=echo) as loader:
        batches = take(loader, 30)
    for batch in batches:
        assert batch["other"].shape == (4, 8, 8, 3)
        for sample, image, mask in zip(batch.ids, batch["image"], batch["mask"], strict=True):
            wanted = np.asarray(PHOTOS[sample])
            assert np.array_equal(image, wanted) or np.array_equal(image, wanted[:, ::-1])
            assert np.array_equal(mask, image[..., 1])


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_torch_gets_a_list_of_images(daemon, photos, dtype):
    scaling = {"mean": 0.5, "std": 0.25} if dtype.is_floating_point else {}
    settings = {**photos, "mode": "eval", "runtime_dir": daemon.folder, "device": "cpu"}
    with echod.torch.Loader(**settings, dtype=dtype, **scaling) as loader:
        rows = [row for batch in loader for row in zip(*batch)]
    for (image, mask), photo in zip(rows, PHOTOS, strict=True):
        levels = torch.tensor(np.array(photo)).permute(2, 0, 1)
        torch.testing.assert_close(image, (levels / 255 - 0.5) / 0.25 if scaling else levels)
        assert torch.equal(mask, levels[1])


def test_ragged_images_are_reported_and_previewed(daemon, photos):
    fields = daemon.put("s", **photos, augment=[{"op": "resize", "size": 30}])["info"]["fields"]
    assert [each["shape"] for each in fields.values()] == [[None, None, 3], [None, None]]
    samples = daemon.call("GET", "/v1/streams/s/preview")["samples"]
    sizes = {(use["width"], use["height"]) for each in samples for use in each["uses"]}
    assert len(sizes) > 3
    assert {min(size) for size in sizes} == {30}


def padded(tmp_path, rows, pad, kind="npy"):
    encoded = map(npy, rows) if kind == "npy" else (json.dumps({"x": row}).encode() for row in rows)
    samples = [(f"{i}", {kind: data, "cls": b"1"}) for i, data in enumerate(encoded)]
    field = {"as": "npy", "from": "npy" if kind == "npy" else "json.x", "pad": pad}
    source = write_shard(tmp_path / "a.tar", samples)
    return {"source": source, "batch_size": 4, "fields": {"x": field, "label": {"as": "int"}}}


def check_padding(batch, rows, pad, dtype):
    lengths = [len(rows[i]) for i in batch.ids]
    assert list(batch) == ["x", "label", "x_length"]
    assert batch["x_length"].tolist() == lengths
    assert (batch["x"].dtype, batch["x"].shape[1]) == (dtype, max(lengths))
    for sample, got, length in zip(batch.ids, batch["x"], lengths):
        assert np.array_equal(got[:length], rows[sample])
        assert (got[length:] == pad).all()


@pytest.mark.parametrize("point", POINTS)
def test_padding_goes_to_the_batchs_longest(daemon, tmp_path, point):
    rows = [np.arange(i % 9 * 3, dtype="i4").reshape(-1, 3) + i for i in range(40)]
    with daemon.loader(**padded(tmp_path, rows, -1), echo={"factor": 2, "at": point}) as loader:
        for batch in take(loader, 30):
            check_padding(batch, rows, -1, "i4")


@pytest.mark.parametrize(
    ("stored", "pad", "delivered"),
    [
        ("u2", 65535, "u2"),
        ("u2", -100, "i8"),
        ("i1", 128, "i8"),
        ("bool", 0, "bool"),
        ("bool", 2, "i8"),
        ("f2", -0.5, "f2"),
        ("f2", 1e9, "f4"),
        ("f4", -1.5, "f4"),
        ("f8", 0.1, "f8"),
    ],
)
def test_a_type_is_widened_only_to_hold_the_padding(daemon, tmp_path, stored, pad, delivered):
    rows = [np.arange(i).astype(stored) for i in (3, 0, 5, 1, 0, 0, 0, 0)]
    for batch in daemon.loader(**padded(tmp_path, rows, pad), mode="eval"):
        check_padding(batch, rows, pad, delivered)


@pytest.mark.parametrize(("last", "dtype"), [(2**53 + 1, "i8"), (0.5, "f8")])
def test_whole_numbers_in_json_stay_whole(daemon, tmp_path, last, dtype):
    rows = [[], [1, 2, 3], [4, last], [5]]
    (batch,) = daemon.loader(**padded(tmp_path, rows, 0, "json"), mode="eval")
    check_padding(batch, rows, 0, dtype)


def test_torch_gets_padded_arrays_and_lengths(daemon, tmp_path):
    settings = padded(tmp_path, [np.arange(i) for i in (1, 3, 2, 1, 4)], -1)
    with echod.torch.Loader(
        **settings, mode="eval", runtime_dir=daemon.folder, device="cpu"
    ) as loader:
        (x, _, lengths), (last, _, _) = loader
    assert x.tolist() == [[0, -1, -1], [0, 1, 2], [0, 1, -1], [0, -1, -1]]
    assert (lengths.tolist(), last.tolist()) == ([1, 3, 2, 1], [[0, 1, 2, 3]])


def test_padding_that_cannot_work_is_refused(daemon, tmp_path):
    def refusal(rows, pad, **more):
        settings = padded(tmp_path, rows, pad)
        with pytest.raises(echod.Error) as raised:
            daemon.loader(**settings | {"fields": settings["fields"] | more}, mode="eval")
        return str(raised.value)

    assert "hold whole numbers" in refusal([np.arange(3)], 0.5)
    assert "one number" in refusal([np.array(3)], 0)
    assert '"x_length"' in refusal([np.arange(3)], 0, x_length={"as": "int"})
    assert "[2, 4] here" in refusal([np.ones((2, 3)), np.ones((2, 4))], 0)


def test_one_odd_array_is_a_bad_sample(daemon, tmp_path):
    rows = [np.zeros(2, "f8" if i == 777 else "f4") for i in range(1000)]
    settings = padded(tmp_path, rows, None) | {"batch_size": 1000}
    (batch,) = daemon.loader(**settings, mode="eval")
    assert (len(batch["x"]), batch.bad[0].id) == (999, 777)
    assert "float64 [2] here, but float32 [2]" in batch.bad[0].message
