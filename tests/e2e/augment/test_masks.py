"""Masks and paired images, which follow their image."""

import base64
import io
import json

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms.v2 import functional as F

import echod
import echod.torch
from geometry_cases import cases
from harness import POINTS, Daemon, digests, echoctl, encode, picture, take, write_shard

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")

FIELDS = {"image": {"as": "image"}, "mask": {"as": "mask"}}
NOISE = np.random.default_rng(0).integers(0, 200, (60, 83), "u1")
PHOTO = encode(picture(0, (83, 60)))


def with_palette(indices, kind="PNG", **options):
    image = Image.fromarray(indices)
    image.putpalette(np.random.default_rng(1).bytes(768))
    return encode(image, kind, **options)


def shard_of(tmp_path, masks, image=PHOTO):
    samples = [(f"{i}", {"jpg": image, "png": mask}) for i, mask in enumerate(masks)]
    return write_shard(tmp_path / "a.tar", samples)


def test_masks_equal_torchvisions_under_each_operation(daemon, tmp_path):
    source = shard_of(tmp_path, [with_palette(NOISE)])
    mask = tv_tensors.Mask(NOISE)

    def run(op, **options):
        fields = {**FIELDS, "mask": {"as": "mask", **options}}
        (batch,) = daemon.loader(source=source, mode="eval", fields=fields, augment=[op])
        return batch["mask"][0]

    for op, function, options in cases():
        if function in (F.rotate, F.affine) or "fill" in options or "constant" in options.values():
            options = {**options, "fill": 255}
        assert np.array_equal(run(op), function(mask, **options)), op
    resize = {"op": "resize", "size": [25, 37]}
    exact = F.resize(mask, [25, 37], interpolation="nearest-exact")
    assert np.array_equal(run(resize, interpolation="nearest_exact"), exact)
    assert np.array_equal(run({"op": "flip", "p": 1}), NOISE[:, ::-1])
    assert np.array_equal(
        run({"op": "center_crop", "size": [70, 41]}, fill=0), F.center_crop(mask, [70, 41])
    )
    assert np.array_equal(run({"op": "random_erasing", "p": 1}), NOISE)


def test_every_way_to_store_indices_gives_them(daemon, tmp_path):
    grey, few, deep = Image.fromarray(NOISE), NOISE % 4, NOISE.astype("u2") * 300
    files = {
        **{encode(grey, kind): NOISE for kind in ("PNG", "TIFF", "BMP", "PPM")},
        **{
            with_palette(NOISE, kind, optimize=False): NOISE
            for kind in ("PNG", "TIFF", "BMP", "GIF")
        },
        **{
            encode(Image.fromarray(NOISE > 99), kind): NOISE > 99
            for kind in ("PNG", "TIFF", "BMP", "PPM")
        },
        with_palette(few, bits=2, transparency=1): few,
        encode(grey.convert("LA"), "PNG"): NOISE,
        encode(grey.convert("RGB"), "PNG"): NOISE,
        encode(grey, "WEBP", lossless=True): NOISE,
    }
    deep_files = {encode(Image.fromarray(deep), kind): deep for kind in ("PNG", "TIFF", "PPM")}
    for wanted, dtype in ((files, "uint8"), ({**files, **deep_files}, "uint16")):
        source = shard_of(tmp_path, wanted)
        (batch,) = daemon.loader(source=source, mode="eval", fields=FIELDS, on_error="fail")
        assert batch["mask"].dtype == dtype
        assert np.array_equal(batch["mask"], list(wanted.values()))


def test_a_mask_that_is_not_one_is_named(daemon, tmp_path):
    faults = {
        encode(picture(0, (83, 60)), "PNG"): 'field "mask": it holds colours',
        encode(Image.fromarray(NOISE)): 'field "mask": it is a lossy JPEG',
        with_palette(NOISE[:30]): 'field "mask" is 83x30, but its image "image" is 83x60',
        with_palette(NOISE.T.copy()): "EXIF orientation",
        encode(Image.fromarray(NOISE.astype("u2") * 300), "PNG"): "an index above 255",
        b"": 'field "mask": the image is empty',
    }
    fields = {**FIELDS, "mask": {"as": "mask", "dtype": "uint8"}}
    source = shard_of(tmp_path, [*[with_palette(NOISE)] * 10, *faults])
    (batch,) = daemon.loader(source=source, mode="eval", fields=fields)
    assert len(batch["mask"]) == 10
    for cause, bad in zip(faults.values(), sorted(batch.bad), strict=True):
        assert cause in bad.message
    for fault, cause in faults.items():
        with pytest.raises(echod.Error, match=cause):
            daemon.loader(source=shard_of(tmp_path, [fault]), mode="eval", fields=fields)
    only = write_shard(tmp_path / "b.tar", [("a", {"png": with_palette(NOISE)})])
    with pytest.raises(echod.Error, match="same file as its image"):
        daemon.loader(source=only, mode="eval", fields=FIELDS)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"m": {"as": "mask"}}, "m.of: want the name of a field that is taken as image"),
        ({"a": {"as": "image", "of": "a"}}, "follows an image itself"),
        ({**FIELDS, "b": {"as": "image", "of": "mask"}}, "b.of: want the name"),
        (
            {**FIELDS, "b": {"as": "image", "of": "image", "augment": ["flip"]}},
            "only change its colours",
        ),
        ({**FIELDS, "b": {"as": "image", "of": "image", "ragged": True}}, 'set it on "image"'),
        ({**FIELDS, "mask": {"as": "mask", "fill": 300, "dtype": "uint8"}}, "doesn't fit"),
    ],
)
def test_fields_that_cannot_follow_are_refused(daemon, tmp_path, fields, message):
    with pytest.raises(echod.Error, match=message):
        daemon.loader(source=shard_of(tmp_path, [with_palette(NOISE)]), mode="eval", fields=fields)


def scene(seed):
    """A square of index 9 with a box around it. The image and its target show the same square."""
    random = np.random.default_rng(seed)
    mask = np.zeros(random.integers(50, 90, 2), "u1")
    x, y = random.integers(5, 20, 2).tolist()
    mask[y : y + 24, x : x + 24] = 9
    image = encode(Image.fromarray(mask * 20 + 40), "PNG")
    boxes = json.dumps({"boxes": [[x, y, x + 24, y + 24]]}).encode()
    return {"png": image, "target.png": image, "mask.png": with_palette(mask), "json": boxes}


MOVES = [
    "iou_crop",
    {"op": "random_resized_crop", "size": 64, "scale": [0.5, 1], "interpolation": "random"},
    "flip",
    "vertical_flip",
    {"op": "affine", "degrees": 20, "translate": [0.1, 0.1], "interpolation": "bilinear"},
    {"op": "letterbox", "size": [56, 70], "fill": 0},
]


@pytest.fixture
def scenes(tmp_path):
    return {
        "source": write_shard(tmp_path / "a.tar", [(f"{i}", scene(i)) for i in range(24)]),
        "batch_size": 4,
        "augment": MOVES,
        "fields": {
            "mask": {"as": "mask", "from": "mask.png", "interpolation": "nearest_exact"},
            "target": {"as": "image", "from": "target.png", "of": "image", "channels": 1},
            "image": {"as": "image", "from": "png"},
            "boxes": {"as": "boxes"},
        },
    }


@pytest.mark.parametrize("point", POINTS)
def test_all_of_a_sample_moves_together_at_every_point(daemon, scenes, point):
    settings = {**scenes, "echo": {"factor": 3, "at": point, "buffer": 8}}
    with daemon.loader(**settings) as loader:
        batches = take(loader, 30)
    views = {}
    for batch in batches:
        assert np.array_equal(batch["target"][..., 0], batch["image"][..., 0])
        for mask, image, boxes in zip(batch["mask"], batch["image"][..., 0], batch["boxes"]):
            wanted = np.select([mask == 9, mask == 0, mask == 255], [220, 40, 0], -999)
            assert (np.abs(image - wanted) > 100).mean() < 0.02
            assert (np.abs(image - wanted) > 20).mean() < 0.2
            ys, xs = np.nonzero(mask == 9)
            if len(ys) > 20:
                assert (
                    boxes[0] * [1, 1, -1, -1]
                    <= np.array([xs.min(), ys.min(), -xs.max(), -ys.max()]) + 2.5
                ).all()
            views[mask.tobytes()] = True
    assert (len(views) > 110) == (point not in ("after_augment", "after_batch"))


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize("point", POINTS[1:4])
def test_bytes_do_not_depend_on_what_is_kept(scenes, point, ragged):
    """A seek makes an echo from the file, where reading up to it takes it from the store."""
    if ragged:
        scenes["augment"] = [*MOVES[2:5], {"op": "rotation", "degrees": 30, "expand": True}]
        scenes["fields"]["image"]["ragged"] = True
    scenes["fields"]["target"]["augment"] = [{"op": "color_jitter", "brightness": 0.5}]
    settings = {**scenes, "echo": {"factor": 3, "at": point, "buffer": 8}}
    with Daemon() as daemon, daemon.loader(**settings) as loader:
        take(loader, 11)
        state = loader.state_dict()
        wanted = digests(loader, 8)
    with Daemon(env={"ECHOD_CPU": "scalar"}) as daemon, daemon.loader(**settings) as loader:
        loader.load_state_dict(state)
        assert digests(loader, 8) == wanted


def test_a_pair_has_its_own_colours_and_none_of_its_partners(daemon, scenes):
    scenes["augment"] = [*MOVES, {"op": "solarize", "threshold": 0, "p": 1}]
    (batch,) = take(daemon.loader(**scenes), 1)
    assert np.array_equal(255 - batch["target"][..., 0], batch["image"][..., 0])
    scenes["fields"]["target"]["augment"] = scenes["augment"][-1:]
    (batch,) = take(daemon.loader(**scenes), 1)
    assert np.array_equal(batch["target"][..., 0], batch["image"][..., 0])


@pytest.mark.parametrize("point", ["after_decode", "after_augment"])
def test_torch_gets_the_same_masks_and_pairs(daemon, scenes, point):
    settings = {**scenes, "echo": {"factor": 2, "at": point}, "runtime_dir": daemon.folder}
    wanted = take(echod.Loader(**settings), 12)
    with echod.torch.Loader(**settings, dtype=torch.float32, device="cpu", job="torch") as loader:
        for batch, (mask, target, _, _) in zip(wanted, [*loader, *loader], strict=True):
            assert mask.dtype == torch.uint8
            assert np.array_equal(mask, batch["mask"])
            assert np.allclose(target[:, 0] * 255, batch["target"][..., 0], atol=1e-3)


def test_a_preview_draws_the_mask_on_its_image(daemon, tmp_path):
    mask = np.zeros((60, 83), "u1")
    mask[:, 30:60], mask[:, 60:] = 3, 255
    source = shard_of(tmp_path, [with_palette(mask)] * 4, encode(Image.new("L", (83, 60), 50)))
    daemon.put("s", source=source, batch_size=2, fields=FIELDS)
    sample = daemon.call("GET", "/v1/streams/s/preview")["samples"][0]
    assert sample["values"] == {"mask": [0, 3, 255]}
    assert [use["field"] for use in sample["uses"]] == ["image", "image"]
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(sample["uses"][0]["jpeg"]))), int)
    assert np.abs(shown[30, 10] - 50).max() < 4
    assert np.ptp(shown[30, 45]) > 30
    assert np.abs(shown[30, 75] - 173).max() < 4
    echoctl("preview", "s", "--output", tmp_path / "p.png", "--runtime-dir", daemon.folder)
    assert np.array_equal(np.asarray(Image.open(tmp_path / "p.png"))[6:66, 6:89], shown)
