"""split and sample_weights, on each format that has labels or columns."""

import collections
import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import echod
from formats import example, tfrecords
from harness import CROP_AND_FLIP, Daemon, digests, echoctl, jpeg, take, write_shard

# In the order of class folders. The weights depend on the sample, not on its class.
LABELS = np.repeat([0, 1, 2], [100, 40, 20])
WEIGHTS = np.array([0, 1, 3, 0.5] * 40)
PHOTOS = [jpeg(i, (40, 32)) for i in range(len(LABELS))]
TRAIN = {"batch_size": 8, "augment": CROP_AND_FLIP}
EVAL = {"batch_size": 8, "augment": [{"op": "resize", "size": [8, 8]}], "mode": "eval"}
ROWS = list(enumerate(zip(PHOTOS, LABELS.tolist(), WEIGHTS.tolist())))


def tar(folder, damaged=()):
    samples = [
        (f"{i:03}", {"jpg": b"x" if i in damaged else photo, "cls": b"%d" % label, "w": b"%g" % w})
        for i, (photo, label, w) in ROWS
    ]
    return write_shard(folder / "data.tar", samples)


def class_folders(folder):
    for i, (photo, label, _) in ROWS:
        (folder / f"c{label}").mkdir(exist_ok=True)
        (folder / f"c{label}/{i:03}.jpg").write_bytes(photo)
    return str(folder)


def tfrecord(folder):
    records = [
        example({"image": photo, "label": [label], "w": [w]}) for _, (photo, label, w) in ROWS
    ]
    (folder / "data.tfrecord").write_bytes(tfrecords(records))
    return str(folder / "data.tfrecord")


def parquet(folder):
    table = pa.table({"image": PHOTOS, "label": LABELS, "w": WEIGHTS})
    pq.write_table(table, folder / "data.parquet", row_group_size=50)
    return str(folder / "data.parquet")


def csv(folder, weights=WEIGHTS):
    class_folders(folder)
    lines = [f"c{label}/{i:03}.jpg,name {label},{weights[i]}" for i, (_, label, _) in ROWS]
    (folder / "data.csv").write_text("\n".join(["file,label,w", *lines]))
    return str(folder / "data.csv")


def json_lines(folder):
    class_folders(folder)
    rows = [{"file": f"c{label}/{i:03}.jpg", "label": label, "w": w} for i, (_, label, w) in ROWS]
    (folder / "data.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(folder / "data.jsonl")


WITH_COLUMNS = [tar, tfrecord, parquet, csv, json_lines]


def part(daemon, source, split, **more):
    with daemon.loader(source=source, split=split, **{**EVAL, **more}) as loader:
        ids = [int(i) for batch in loader for i in batch.ids]
        assert loader.samples == len(ids)
    return ids


def drawn(loader, steps):
    return np.concatenate([next(loader).ids for _ in range(steps)])


def assert_near(counts, shares):
    wanted = np.asarray(shares) / np.sum(shares) * np.sum(counts)
    assert (abs(counts - wanted) <= 4.5 * np.sqrt(wanted)).all(), (counts, wanted)


@pytest.mark.parametrize("write", [class_folders, *WITH_COLUMNS])
def test_a_split_with_balanced_classes_never_meets_the_rest(daemon, tmp_path, write):
    source = write(tmp_path)
    held_out = part(daemon, source, [0.9, 1])
    assert np.bincount(LABELS[held_out]).tolist() == [10, 4, 2]
    assert sorted(held_out + part(daemon, source, [0, 0.9], seed=5)) == list(range(160))
    # Leaving the label out, as for predictions, changes nothing.
    assert part(daemon, source, [0.9, 1], fields={"image": {"as": "image"}}) == held_out
    assert part(daemon, source, [0.9, 1], split_seed=1) != held_out
    with daemon.loader(source=source, split=[0, 0.9], sample_weights="balanced", **TRAIN) as loader:
        assert (loader.samples, len(loader)) == (144, 18)
        batch = next(loader)
        assert batch["label"].tolist() == LABELS[batch.ids].tolist()
        ids = drawn(loader, 100)
    assert not set(ids) & set(held_out)
    assert_near(np.bincount(LABELS[ids]), [1, 1, 1])


@pytest.mark.parametrize("write", WITH_COLUMNS)
def test_draws_follow_a_column_that_is_no_field(daemon, tmp_path, write):
    with daemon.loader(source=write(tmp_path), sample_weights="w", **TRAIN) as loader:
        assert list(loader.fields) == ["image", "label"]
        assert_near(np.bincount(drawn(loader, 100) % 4, minlength=4), WEIGHTS[:4])


def test_both_parts_of_a_yolo_folder_are_of_its_training_images(daemon, tmp_path):
    for name, count in (("train", 40), ("val", 7)):
        for kind in ("images", "labels"):
            (tmp_path / kind / name).mkdir(parents=True)
        for i in range(count):
            (tmp_path / f"images/{name}/{i}.jpg").write_bytes(PHOTOS[i])
            (tmp_path / f"labels/{name}/{i}.txt").write_text("0 0.5 0.5 0.4 0.4")
    (tmp_path / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]")
    source = str(tmp_path / "data.yaml")
    held_out = part(daemon, source, [0.8, 1])
    with daemon.loader(source=source, split=[0, 0.8], **TRAIN) as loader:
        assert sorted([*held_out, *drawn(loader, 4)]) == list(range(40))
    with pytest.raises(echod.Error, match="needs one class for each sample"):
        daemon.loader(source=source, sample_weights="balanced", **TRAIN)


def test_ranks_divide_a_split_in_training_and_in_evaluation(daemon, tmp_path):
    source, places = tar(tmp_path), [{"rank": r, "world_size": 3, "job": "j"} for r in range(3)]
    wanted = part(daemon, source, [0.25, 0.7])
    assert len(wanted) == 72
    for rank, place in enumerate(places):
        with daemon.loader(source=source, split=[0.25, 0.7], **EVAL, **place) as loader:
            assert [i for batch in loader for i in batch.ids] == wanted[rank::3]
    loaders = [daemon.loader(source=source, split=[0.25, 0.7], **TRAIN, **p) for p in places]
    for _ in range(2):
        assert sorted(i for loader in loaders for batch in loader for i in batch.ids) == wanted


def test_each_draw_has_its_own_crop_and_its_own_echoes(daemon, tmp_path):
    settings = {"source": tar(tmp_path), "sample_weights": "balanced", **TRAIN}
    with daemon.loader(**settings) as loader:
        rows = [(int(i), image.tobytes()) for b in loader for i, image in zip(b.ids, b["image"])]
        next_pass = [int(i) for batch in loader for i in batch.ids]
    ids = [i for i, _ in rows]
    assert len(set(ids)) < 120 < 150 < len(set(rows))
    assert sorted(next_pass) != sorted(ids)
    with daemon.loader(**settings, echo={"factor": 3, "at": "after_augment"}) as loader:
        batches = [(b.ids, b.uses, b["image"].copy()) for b in take(loader, 250)]
    uses = collections.defaultdict(list)
    for batch in batches:
        for i, use, image in zip(*batch):
            uses[int(i), image.tobytes()].append(use)
    assert all(uses[row][:1] == [0] and {1, 2} <= set(uses[row]) for row in rows)


def test_jobs_share_reads_and_get_what_they_would_alone(daemon, tmp_path):
    daemon.put("s", source=tar(tmp_path), split=[0, 0.9], sample_weights="w", **TRAIN)
    with daemon.loader("s") as first, daemon.loader("s") as second:
        both = [(digests(first, 1), digests(second, 1)) for _ in range(100)]
        assert daemon.stats("s")["stages"]["read"]["samples"] < 1.8 * 800
    with daemon.loader("s") as alone:
        assert [([each], [each]) for each in digests(alone, 100)] == both


def test_a_resume_is_exact_and_another_choice_is_refused(tmp_path):
    choice = {"split": [0, 0.9], "sample_weights": "w"}
    settings = {"source": tar(tmp_path), "echo": 2.5, **TRAIN}
    with Daemon() as daemon, daemon.loader(**settings, **choice) as loader:
        take(loader, 30)
        loader.retune(1.5)
        state, wanted = loader.state_dict(), digests(loader, 40)
    with Daemon() as daemon:
        with daemon.loader(**settings, **choice) as loader:
            loader.load_state_dict(state)
            assert digests(loader, 40) == wanted
        with daemon.loader(**settings, **choice, rank=1, world_size=2) as loader:
            loader.load_state_dict(state)
            assert WEIGHTS[drawn(loader, 30)].all()
        others = [{"split": [0, 0.9]}, {**choice, "split_seed": 1}, {"sample_weights": "w"}, {}]
        for other in others:
            with (
                daemon.loader(**settings, **other) as loader,
                pytest.raises(echod.Error, match="choice was"),
            ):
                loader.load_state_dict(state)
        with daemon.loader(**settings) as loader:
            plain = loader.state_dict()
        assert "choice" not in plain["fingerprint"]
        with (
            daemon.loader(**settings, **choice) as loader,
            pytest.raises(echod.Error, match="choice was absent"),
        ):
            loader.load_state_dict(plain)


@pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")
def test_a_bad_samples_substitute_is_of_the_split_and_has_weight(daemon, tmp_path):
    source = tar(tmp_path, damaged=range(2, 160, 12))
    choice = {"source": source, "split": [0, 0.5]}
    with daemon.loader(**choice, **EVAL) as loader:
        allowed = {i for batch in loader for i in batch.ids if WEIGHTS[i]}
    with daemon.loader(**choice, sample_weights="w", **TRAIN) as loader:
        assert set(drawn(loader, 100)) <= allowed
        assert loader.stats()["errors"]


def test_a_preview_shows_only_the_split(daemon, tmp_path):
    source = tar(tmp_path)
    daemon.put("s", source=source, split=[0.9, 1], **TRAIN)
    shown = {each["id"] for each in daemon.call("GET", "/v1/streams/s/preview")["samples"]}
    assert len(shown) == 6
    assert shown <= set(part(daemon, source, [0.9, 1]))


def test_a_sample_with_no_weight_is_reported_and_never_drawn(daemon, tmp_path):
    source = csv(tmp_path, ["" if i == 5 else 1 for i in range(160)])
    with pytest.warns(echod.DataWarning, match=r"no weight are never drawn \(1: .*005"):
        loader = daemon.loader(source=source, sample_weights="w", **TRAIN)
    assert 5 not in drawn(loader, 100)
    with pytest.raises(echod.Error, match="1 of 160 samples have no weight"):
        daemon.loader(source=source, sample_weights="w", on_error="fail", **TRAIN)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"split": "train"}, "split: want two fractions.*chosen by its files"),
        ({"split": 0.9}, "split: want where the part begins and ends"),
        ({"split": [0.9, 0.1]}, "rising fractions"),
        ({"split": [0, 90]}, "from 0 to 1"),
        ({"split": [0.8, 0.1, 0.1]}, "split: want"),
        ({"split": [0, 1e-9]}, "none of the 160 samples"),
        ({"split": [0, 0.02]}, "the split has . samples, but one step needs 8"),
        ({"split_seed": 3}, 'set "split" too'),
        ({"split": [0, 0.5], "order": "shards"}, "split: .*front to back"),
        ({"sample_weights": [1, 2]}, 'want "balanced", or the name of a column'),
        ({"sample_weights": True}, 'want "balanced"'),
        ({"sample_weights": "balance"}, '160 of 160 samples have no weight .want "balanced"'),
        ({"sample_weights": "label"}, "has classes, not weights"),
        ({"sample_weights": "balanced", "mode": "eval"}, "every sample once"),
        ({"sample_weights": "balanced", "fields": {"image": {"as": "image"}}}, "needs one class"),
    ],
)
def test_what_cannot_work_is_refused(daemon, tmp_path, settings, message):
    with pytest.raises(echod.Error, match=message):
        daemon.loader(source=tar(tmp_path), **{**TRAIN, **settings})


def test_sources_and_weights_that_cannot_work_are_refused(daemon, tmp_path):
    (tmp_path / "data.tar.gz").write_bytes(gzip.compress(Path(tar(tmp_path)).read_bytes(), 1))
    with pytest.raises(echod.Error, match=r"sample_weights: .*front to back"):
        daemon.loader(source=str(tmp_path / "data.tar.gz"), sample_weights="balanced", **TRAIN)
    np.save(tmp_path / "tokens.npy", np.arange(9999, dtype=np.uint16))
    with pytest.raises(echod.Error, match="split: windows of tokens"):
        daemon.loader(source=str(tmp_path / "tokens.npy"), sequence_length=8, split=[0, 0.9])
    assert "takes the whole source" in echoctl(
        "pack", tar(tmp_path), tmp_path / "out", "--split", "[0,0.9]", status=2
    )
    for name, weight, message in [("a", -1, "is -1 for sample 0"), ("b", 0, "has the weight 0")]:
        (tmp_path / name).mkdir()
        with pytest.raises(echod.Error, match=message):
            daemon.loader(source=csv(tmp_path / name, [weight] * 160), sample_weights="w", **TRAIN)
