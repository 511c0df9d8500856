"""`draft`, which decodes a large JPEG at a half, a quarter or an eighth of its size."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from harness import POINTS, Daemon, digests, encode, picture, take, write_shard

PHOTO = picture(1, (403, 333))


def fields(draft=True, **options):
    return {"image": {"as": "image", "draft": draft, **options}}


@pytest.mark.parametrize(
    "coding", [{"subsampling": 0}, {"subsampling": 1}, {}, {"progressive": True}]
)
def test_a_draft_is_pillows_while_twice_the_output(daemon, tmp_path, coding):
    exif = Image.Exif()
    exif[0x112] = 6
    data = encode(PHOTO, quality=95, exif=exif, **coding)
    source = write_shard(tmp_path / "a.tar", [("a", {"jpg": data})])
    for side, scale, upright in [
        (84, 1, False),
        (83, 2, False),
        (41, 4, True),
        (21, 4, False),
        (9, 8, False),
    ]:
        image = Image.open(io.BytesIO(data))
        image.draft("RGB", (PHOTO.width // scale, PHOTO.height // scale))
        assert image.width == -(-PHOTO.width // scale)
        image = ImageOps.exif_transpose(image) if upright else image
        resize = {"op": "resize", "size": [side, side]}
        (batch,) = daemon.loader(
            source=source, mode="eval", fields=fields(exif=upright), augment=[resize]
        )
        difference = np.abs(
            batch["image"][0].astype(int) - image.resize((side, side), Image.BILINEAR)
        )
        assert difference.max() <= 1, side
        assert difference.mean() < 0.05, side


@pytest.fixture
def crops(tmp_path):
    members = {"jpg": encode(PHOTO), "png": encode(PHOTO.getchannel(0), "PNG")}
    return {
        "source": write_shard(tmp_path / "a.tar", [(f"{i}", members) for i in range(16)]),
        "batch_size": 4,
        "augment": ["flip", {"op": "random_resized_crop", "size": 24, "scale": [0.02, 1]}, "flip"],
    }


def test_drafts_show_the_same_crops_and_leave_masks_alone(daemon, crops):
    plain, drafted = (
        take(daemon.loader(**crops, echo=3, fields={**fields(draft), "mask": {"as": "mask"}}), 20)
        for draft in (False, True)
    )
    differences = np.concatenate(
        [np.abs(a["image"].astype(int) - b["image"]) for a, b in zip(plain, drafted)]
    )
    assert 0.5 < differences.any((1, 2, 3)).mean() < 1
    assert differences.mean((1, 2, 3)).max() < 3
    assert all(np.array_equal(a["mask"], b["mask"]) for a, b in zip(plain, drafted))


@pytest.mark.parametrize("point", POINTS[:4])
def test_a_uses_draft_does_not_depend_on_the_others(daemon, crops, point):
    settings = {**crops, "fields": fields(), "echo": {"factor": 4, "at": point, "buffer": 8}}
    with daemon.loader(**settings) as loader:
        take(loader, 9)
        state = loader.state_dict()
        wanted = digests(loader, 12)
    with Daemon(env={"ECHOD_CPU": "scalar"}) as other, other.loader(**settings) as loader:
        loader.load_state_dict(state)
        assert digests(loader, 12) == wanted
