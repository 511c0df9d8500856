"""Bad data is named and replaced. A failed read is never a bad sample."""

import io
import os
import re
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import echod
from harness import (
    CROP_AND_FLIP,
    POINTS,
    Daemon,
    digests,
    encode,
    jpeg,
    labelled,
    picture,
    take,
    wait_until,
    write_shard,
)

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")

TALL = jpeg(0, (40, 400))
FAULTS = {
    0: ({"jpg": TALL[:-30], "cls": b"0"}, "cut short"),
    7: ({"jpg": b"<html>", "cls": b"7"}, "not an image"),
    8: ({"jpg": b"", "cls": b"8"}, "empty"),
    20: ({"jpg": encode(picture(0), "JPEG2000"), "cls": b"0"}, "in JPEG 2000"),
    33: ({"jpg": TALL[:20] + bytes(600) + b"\xff\xd9", "cls": b"3"}, "cannot decode the JPEG"),
    41: ({"jpg": TALL}, "comes from cls, but the sample has only: jpg"),
    59: ({"jpg": TALL, "cls": b"cat"}, "not a whole number"),
}


@pytest.fixture
def settings(tmp_path):
    samples = [(key, FAULTS.get(i, [members])[0]) for i, (key, members) in enumerate(labelled(60))]
    source = write_shard(tmp_path / "a.tar", samples)
    return {"source": source, "batch_size": 6, "augment": CROP_AND_FLIP}


@pytest.mark.parametrize("point", POINTS)
def test_a_substitute_takes_over_a_bad_samples_uses(daemon, settings, point):
    with daemon.loader(**settings, echo={"factor": 3, "at": point}) as loader:
        loader.retune(1, step=60)
        batches = take(loader, 150)
        stats = loader.stats()
    rows = [row for batch in batches for row in zip(batch.ids, batch.uses, batch["label"])]
    assert len(rows) == 900
    assert all(sample not in FAULTS and label == sample % 10 for sample, _, label in rows)
    echoed = Counter(i for batch in batches[:60] for i in batch.ids[batch.uses == 0])
    assert all(Counter(i for i, use, _ in rows if use == n) == echoed for n in (1, 2))

    reported = [bad for batch in batches for bad in batch.bad]
    assert stats["bad"] == len(reported)
    assert {error["sample"] for error in stats["errors"]} == set(FAULTS)
    assert {error["message"] for error in stats["errors"]} == {bad.message for bad in reported}
    for sample, message in set(reported):
        assert message.startswith(f"{settings['source']}: sample {sample:06}: ")
        assert FAULTS[sample][1] in message
        assert daemon.log.count(message) == 1


@pytest.mark.parametrize("direct", [False, True])
def test_evaluation_drops_bad_samples_and_warns(daemon, settings, direct):
    fields = {
        "image": {"as": "image"},
        "label": {"as": "int"},
        "key": {"from": "__key__", "as": "text"},
    }
    settings.update(mode="eval", fields=fields, augment=[{"op": "center_crop", "size": 8}])
    with daemon.loader(**settings, direct=direct) as loader:
        with pytest.warns(echod.BadSampleWarning) as warned:
            batches = list(loader)
        assert loader.stats()["bad"] == len(warned) == len(FAULTS)
    good = [i for i in range(60) if i not in FAULTS]
    assert len(batches) == 10
    assert [key for batch in batches for key in batch["key"]] == [f"{i:06}" for i in good]
    assert [label for batch in batches for label in batch["label"]] == [i % 10 for i in good]
    for batch in batches:
        for sample, row in zip(batch.ids.tolist(), batch["image"], strict=True):
            whole = np.asarray(Image.open(io.BytesIO(jpeg(sample))).convert("RGB"))
            top, left = (round((side - 8) / 2) for side in whole.shape[:2])
            assert np.array_equal(row, whole[top : top + 8, left : left + 8])


def test_a_cut_jpeg_is_bad_whatever_its_crop(daemon, tmp_path):
    samples = [("cut", {"jpg": TALL[:-30]}), *((str(i), {"jpg": TALL}) for i in range(9))]
    source = write_shard(tmp_path / "a.tar", samples)
    with daemon.loader(
        source=source, batch_size=10, augment=[{"op": "random_crop", "size": 8}]
    ) as s:
        assert all(batch.bad and 0 not in batch.ids for batch in take(s, 50))


def test_damage_inside_entropy_data_decodes_as_libjpeg_does(daemon, tmp_path):
    damaged = TALL[:2000] + b"\x12\x34" * 10 + TALL[2020:]
    source = write_shard(tmp_path / "a.tar", [("k", {"jpg": damaged})])
    with daemon.loader(source=source, mode="eval") as loader:
        assert np.array_equal(next(loader)["image"][0], Image.open(io.BytesIO(damaged)))


def test_on_error_fail_comes_after_the_good_batches(daemon, tmp_path):
    samples = labelled(30, (16, 16))
    samples[25][1]["jpg"] = TALL[:900]
    source = write_shard(tmp_path / "a.tar", samples)
    with daemon.loader(source=source, mode="eval", batch_size=10, on_error="fail") as loader:
        take(loader, 2)
        for _ in range(2):
            with pytest.raises(echod.Error, match=r"a\.tar: sample 000025: .*cut short"):
                next(loader)
        assert loader.stats()["bad"] == 1


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize(("bad_tenths", "fails"), [(4, False), (7, True), (10, True)])
def test_most_samples_being_bad_is_an_error(daemon, tmp_path, mode, bad_tenths, fails):
    samples = [(str(i), {"jpg": TALL if i % 10 >= bad_tenths else b"?"}) for i in range(100)]
    source = write_shard(tmp_path / "a.tar", samples)
    settings = {"source": source, "mode": mode, "batch_size": 10, "augment": CROP_AND_FLIP}
    if fails:
        with pytest.raises(echod.Error, match=r"most samples are bad.*a\.tar: sample \d+: not an"):
            take(daemon.loader(**settings), 30)
    else:
        assert len(take(daemon.loader(**settings), 30)) == 30


def test_a_key_stays_text_in_the_log_and_the_stats(daemon, tmp_path):
    key = "a\nechod: error: forged\x1b[2J %s \udcff"
    source = write_shard(
        tmp_path / "a.tar", [(key, {"jpg": b"?"}), *[(k, {"jpg": TALL}) for k in "bc"]]
    )
    with daemon.loader(source=source, mode="eval") as loader:
        next(loader)
        (error,) = loader.stats()["errors"]
    assert r"a\x0aechod: error: forged\x1b[2J %s \xff" in error["message"]
    assert not re.search("^echod: error|\x1b", daemon.log, re.MULTILINE)


@pytest.mark.parametrize("io_backend", ["", "pread"])
def test_a_read_that_fails_for_a_while_changes_nothing(tmp_path, io_backend):
    source = write_shard(tmp_path / "a.tar", labelled(40))
    with Daemon(env={"ECHOD_IO": io_backend}) as daemon:
        daemon.put("s", source=source, batch_size=4, augment=CROP_AND_FLIP)
        with daemon.loader("s") as loader:
            wanted = digests(loader, 30)
        wait_until(
            lambda: all(source != os.path.realpath(fd) for fd in daemon.proc("fd").iterdir())
        )
        os.rename(source, tmp_path / "away")
        with daemon.loader("s") as loader:
            wait_until(lambda: "trying again" in daemon.log)
            os.rename(tmp_path / "away", source)
            assert digests(loader, 30) == wanted
            assert loader.stats()["bad"] == 0


def test_a_shard_cut_during_a_run_is_an_error(daemon, tmp_path):
    source = write_shard(tmp_path / "a.tar", labelled(40))
    with daemon.loader(source=source, batch_size=4, augment=CROP_AND_FLIP) as loader:
        next(loader)
        os.truncate(source, 20000)
        with pytest.raises(echod.Error, match=r"a\.tar: cut short or replaced.*tried 8 times"):
            take(loader, 100)
        assert loader.stats()["bad"] == 0


def test_a_shard_rewritten_during_a_run_is_an_error(daemon, tmp_path):
    samples = labelled(40)
    source = write_shard(tmp_path / "a.tar", samples)
    renamed = write_shard(
        tmp_path / "b.tar", [(f"x{key[1:]}", members) for key, members in samples]
    )
    with daemon.loader(source=source, batch_size=4, augment=CROP_AND_FLIP) as loader:
        next(loader)
        with open(source, "r+b") as old, open(renamed, "rb") as new:
            old.write(new.read())
        with pytest.raises(echod.Error, match=r"a\.tar: the shard has changed"):
            take(loader, 100)
