"""Parquet as a source: fields, classes, the two orders, folders, and what is refused."""

import collections
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import echod
from harness import (
    CROP_AND_FLIP,
    POINTS,
    Daemon,
    digests,
    echoctl,
    encode,
    jpeg,
    labelled,
    picture,
    rows_of,
    take,
    write_shard,
)
from parquet_files import (
    FILE_STRUCT,
    assorted,
    class_label,
    labelled_photos,
    photos,
    read_column,
    with_features,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")
ORDERS = ["global", "shards"]
PLAIN = {"compression": "none", "use_dictionary": False}
ID = {"id": {"from": "id", "as": "int"}}


def inspect(source, *flags):
    return json.loads(echoctl("inspect", source, "--json", *flags))


def refusal(daemon, source, **settings):
    with pytest.raises(echod.Error) as caught:
        list(daemon.loader(source=str(source), mode="eval", on_error="fail", **settings))
    return str(caught.value)


def labels_of(daemon, source, field="label", **settings):
    with daemon.loader(source=str(source), mode="eval", **settings) as loader:
        return [row.tolist() for row in rows_of(loader, field)], loader.classes


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("pictures"), labelled_photos(203)
    for part in range(3):
        write(folder / f"train-{part}.parquet", table[part * 70 :][:70], row_group_size=9)
    return str(folder)


def numbered(path, sizes):
    """Row groups of these sizes, each large enough to be read by itself."""
    random, first = np.random.default_rng(0), 0
    schema = pa.schema([("id", pa.int64()), ("blob", pa.binary())])
    with pq.ParquetWriter(path, schema, write_statistics=False) as writer:
        for size in sizes:
            blobs = [random.bytes(80_000 // size) for _ in range(size)]
            writer.write_table(pa.table([range(first, first + size), blobs], schema=schema))
            first += size
    return {"source": str(path), "fields": {**ID, "blob": {"from": "blob", "as": "bytes"}}}


def test_images_come_as_from_tar(daemon, tmp_path, pictures):
    settings = {"batch_size": 8, "augment": CROP_AND_FLIP, "echo": 2}
    tar = daemon.loader(source=write_shard(tmp_path / "a.tar", labelled(203)), **settings)
    with tar, daemon.loader(source=pictures, **settings) as loader:
        assert loader.classes == list("abcdefghij")
        assert digests(loader, 60) == digests(tar, 60)


@pytest.mark.threaded
@pytest.mark.parametrize("order", ORDERS)
def test_echoes_resume_exactly(daemon, pictures, order):
    for point in (POINTS[0], POINTS[2]):
        echo = {"factor": 2.5, "at": point, "buffer": 40}
        settings = {"source": pictures, "batch_size": 8, "augment": CROP_AND_FLIP, "echo": echo}
        with daemon.loader(order=order, **settings) as loader:
            take(loader, 45)
            state = loader.state_dict()
            rest = digests(loader, 40)
        with Daemon() as other, other.loader(order=order, **settings) as loader:
            loader.load_state_dict(state)
            assert digests(loader, 40) == rest


def test_a_state_is_refused_for_other_rows(daemon, tmp_path):
    for name, first in (("a", 0), ("b", 1)):
        write(tmp_path / name / "x.parquet", pa.table({"id": range(first, first + 99)}))
    with daemon.loader(source=str(tmp_path / "a"), fields=ID) as loader:
        state = loader.state_dict()
    other = daemon.loader(source=str(tmp_path / "b"), fields=ID)
    with other, pytest.raises(echod.Error, match="data"):
        other.load_state_dict(state)


def test_row_groups_of_one_file_are_shuffled(daemon, tmp_path):
    settings = numbered(tmp_path / "a.parquet", [10] * 60)
    with daemon.loader(order="shards", shuffle_buffer=1, batch_size=40, **settings) as loader:
        passes = [np.concatenate([b["id"].copy() for b in take(loader, 15)]) for _ in range(2)]
        batch = next(loader)
        assert batch.ids.tolist() == batch["id"].tolist()
    for ids in passes:
        assert sorted(ids) == list(range(600))
        assert 200 < ids[:300].mean() < 400
    assert passes[0].tolist() != passes[1].tolist()


@pytest.mark.parametrize("sizes", [[30, 2] * 24, [400, 366, 2]], ids=["pattern", "few"])
def test_ranks_get_even_shares_of_uneven_row_groups(daemon, tmp_path, sizes):
    settings = {**numbered(tmp_path / "a.parquet", sizes), "order": "shards", "batch_size": 16}
    seen = collections.Counter()
    for rank in range(2):
        with daemon.loader(rank=rank, world_size=2, shuffle_buffer=8, **settings) as loader:
            seen.update(int(i) for _ in range(24) for i in next(loader)["id"])
    assert len(seen) >= 768 - 30
    assert max(seen.values()) <= 2


def test_the_order_follows_from_what_a_row_costs(tmp_path):
    random = np.random.default_rng(0)
    blobs = pa.table({"image": [jpeg(0) + random.bytes(20_000) for _ in range(50)]})
    for options in (PLAIN, {"compression": "none"}, {"compression": "snappy"}):
        report = inspect(write(tmp_path / "a.parquet", blobs, **options))
        assert report["order"] == "global"
        assert report["index_bytes"] < 50 * 40
        assert report["sample_size"]["most"] < 160_000
    # The footer says that these would take over 256 MiB of memory.
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(4096 * 100, "i8"), 4096)
    first = write(tmp_path / "tokens/0.parquet", pa.table({"input_ids": zeros}))
    for i in range(1, 1400):
        (tmp_path / f"tokens/{i}.parquet").hardlink_to(first)
    report = inspect(tmp_path / "tokens")
    assert (report["order"], report["samples"]) == ("shards", 140_000)
    assert "by row group" in echoctl("inspect", tmp_path / "tokens", "--order=global", status=2)


def test_only_the_needed_columns_are_read(daemon, tmp_path):
    source = write(tmp_path / "a.parquet", assorted(), row_group_size=100)
    data, footer = bytearray(Path(source).read_bytes()), pq.read_metadata(source)
    for group in map(footer.row_group, range(3)):
        for chunk in map(group.column, range(1, group.num_columns)):
            start = chunk.dictionary_page_offset or chunk.data_page_offset
            data[start : start + chunk.total_compressed_size] = (
                b"\xff" * chunk.total_compressed_size
            )
    Path(source).write_bytes(data)
    for order in ORDERS:
        assert read_column(daemon, source, "id", "int", order=order) == {i: i for i in range(300)}
    assert re.search(r'a.parquet: column "tokens", near byte \d+: a page', refusal(daemon, source))


def test_the_index_is_saved_and_checked(tmp_path, pictures):
    def run():
        with Daemon("--state-dir", tmp_path) as daemon:
            return digests(daemon.loader(source=pictures, augment=CROP_AND_FLIP), 4)

    batches = run()
    (index,) = (tmp_path / "indexes").iterdir()
    saved, inode = index.read_bytes(), index.stat().st_ino
    assert run() == batches
    assert index.stat().st_ino == inode
    index.write_bytes(saved[:99] + bytes([saved[99] ^ 1]) + saved[100:])
    assert run() == batches
    assert index.read_bytes() == saved


@pytest.mark.parametrize("order", ORDERS)
def test_a_file_that_is_written_anew_is_an_error(daemon, tmp_path, order):
    def save(letter):
        texts = [f"{letter * 200}{i:04}" for i in range(3000)]
        return write(tmp_path / "a.parquet", pa.table({"text": texts}), **PLAIN)

    daemon.put("s", source=save("a"), order=order)
    save("b")
    with pytest.raises(echod.Error, match=r"a\.parquet.*create the stream again"):
        next(daemon.loader("s"))


def test_usual_fields(tmp_path):
    def chosen(**columns):
        table = with_features(pa.table(columns), clip={"_type": "Audio"})
        report = inspect(write(tmp_path / "a.parquet", table), "--verify")
        return {name: field["from"] for name, field in report["fields"].items()}

    image, mask = jpeg(0, (16, 16)), encode(picture(0, (16, 16)).convert("L"), "PNG")
    (tmp_path / "cat.jpg").write_bytes(image)
    files = pa.array([{"bytes": image, "path": None}], FILE_STRUCT)
    assert chosen(data=[image], label=[1], hash=[b"x"]) == {"image": "data", "label": "label"}
    assert chosen(img=files, caption=["a cat"]) == {"image": "img", "text": "caption"}
    assert chosen(file=["cat.jpg"], label=["cat"]) == {"image": "file", "label": "label"}
    assert chosen(text=["a"], url=["http://127.0.0.1:1/a.jpg"]) == {"text": "text"}
    assert chosen(input_ids=[[1, 2]], attention_mask=[[1, 1]]) == {"input_ids": "input_ids"}
    assert chosen(image=[image], mask=[mask]) == {"image": "image", "mask": "mask"}
    assert chosen(clip=files, sentence=["a"]) == {"audio": "clip", "text": "sentence"}


def test_inspect_lists_the_columns_also_where_none_is_usual(daemon, tmp_path):
    source = write(tmp_path / "a.parquet", pa.table({"question": ["a"], "scores": [[0.5]]}))
    report = inspect(source)
    assert report["columns"] == {"question": "text", "scores": "list of float64"}
    assert (report["format"], report["samples"], report["row_groups"]) == ("parquet", 1, 1)
    assert '"question" (text)' in refusal(daemon, source)
    assert 'no column "quest"' in refusal(
        daemon, source, fields={"q": {"from": "quest", "as": "text"}}
    )


def test_images_that_are_only_named(daemon, tmp_path):
    images = [jpeg(i) for i in range(4)]
    for name, image in zip(("far.jpg", "table/near.jpg", "root/near.jpg"), images):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(image)
    paths = [str(tmp_path / "far.jpg"), "near.jpg", "gone.jpg", f"pipe:touch {tmp_path}/ran"]
    cells = [*({"bytes": None, "path": path} for path in paths), {"bytes": images[3], "path": "x"}]
    source = write(tmp_path / "table/a.parquet", pa.table({"image": pa.array(cells, FILE_STRUCT)}))
    assert read_column(daemon, source, "image", "bytes") == {
        0: images[0],
        1: images[1],
        4: images[3],
    }
    assert read_column(daemon, source, "image.path", "text")[1] == "near.jpg"
    assert re.search(r"row 2: .*gone\.jpg", daemon.log)
    assert not (tmp_path / "ran").exists()


def test_class_names_decide_the_numbers(daemon, tmp_path):
    table = photos([jpeg(0, (8, 8))] * 3, [0, 1, 2], ["dog", "cat", "ant"])
    source = write(tmp_path / "a.parquet", table)
    assert labels_of(daemon, source) == ([0, 1, 2], ["dog", "cat", "ant"])
    assert labels_of(daemon, source, classes=["ant", "bee", "cat", "dog"])[0] == [3, 2, 0]
    assert labels_of(daemon, source, classes=["x", "y", "z"]) == ([0, 1, 2], ["x", "y", "z"])
    assert 'class "ant" is not in "classes"' in refusal(daemon, source, classes=["cat", "dog"])
    write(tmp_path / "b.parquet", photos([jpeg(0, (8, 8))], [0], ["cat", "dog", "ant"]))
    assert re.search(
        "b.parquet: .*other ClassLabel names than in .*a.parquet", refusal(daemon, tmp_path)
    )


def test_the_hubs_unlabelled_rows_are_named(daemon, tmp_path):
    source = write(tmp_path / "a.parquet", photos([jpeg(0, (8, 8))] * 2, [-1, -1]))
    assert "label -1" in refusal(daemon, source)
    fields = {"label": {"as": "int", "default": -1}}
    assert labels_of(daemon, source, fields=fields)[0] == [-1, -1]


@pytest.mark.parametrize("order", ORDERS)
def test_labels_that_are_strings(daemon, tmp_path, order):
    write(tmp_path / "a.parquet", pa.table({"label": ["cat", "Éa"], "tags": [["x, y"], []]}))
    write(tmp_path / "b.parquet", pa.table({"tags": [["z", "x, y"]], "label": ["10"]}))
    fields = {"label": {"as": "int"}, "tags": {"from": "tags", "as": "multi_hot"}}
    settings = {"fields": fields, "order": order}
    assert labels_of(daemon, tmp_path, **settings) == ([1, 2, 0], ["10", "cat", "Éa"])
    assert labels_of(daemon, tmp_path, "tags", **settings)[0] == [[1, 0], [0, 0], [1, 1]]


def test_boxes_in_a_struct_of_lists(daemon, tmp_path):
    objects = [
        {"bbox": [[1, 2, 3, 4], [0, 0, 8, 8]], "category": [1, 0]},
        {"bbox": [], "category": []},
    ]
    table = pa.table({"image": [jpeg(0, (16, 16))] * 2, "objects": objects})
    described = {"_type": "Sequence", "feature": {"category": class_label("mask", "glove")}}
    source = write(tmp_path / "a.parquet", with_features(table, objects=described))
    fields = {
        "image": {"as": "image"},
        "boxes": {"from": "objects.bbox", "as": "boxes", "layout": "xywh"},
        "labels": {"from": "objects.category", "as": "int"},
    }
    assert labels_of(daemon, source, "labels", fields=fields) == ([[1, 0], []], ["mask", "glove"])
    assert labels_of(daemon, source, "boxes", fields=fields)[0] == [
        [[1, 2, 4, 6], [0, 0, 8, 8]],
        [],
    ]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("good", "bad", "kind", "cause"),
    [
        (1, None, "int", "is null"),
        ([1], [1, None], "npy", "has a null inside a list"),
        ([[1]], [[1], [2, 3]], "npy", "has lists of different lengths"),
        ([b"a"], [b"a", b"b"], "bytes", "has a list of several binary values"),
        (["a"], ["a\nb", "c"], "text", "has a list of strings with line breaks"),
        (np.uint64(1), np.uint64(2**63), "int", "has a number beyond int64"),
    ],
)
def test_a_cell_that_no_field_can_take_is_named(daemon, tmp_path, good, bad, kind, cause, order):
    source = write(tmp_path / "a.parquet", pa.table({"it": [good, good, bad]}), row_group_size=2)
    message = refusal(daemon, source, order=order, fields={"x": {"from": "it", "as": kind}})
    assert "a.parquet: row 2: " in message
    assert f'column "it" {cause}' in message


def test_defaults_stand_in_for_nulls_and_missing_columns(daemon, tmp_path):
    write(tmp_path / "0.parquet", pa.table({"other": pa.array([], pa.int8())}))
    write(tmp_path / "a.parquet", pa.table({"score": pa.array([3, None], pa.int32())}))
    write(tmp_path / "b.parquet", pa.table({"other": [1]}))
    write(tmp_path / "c.parquet", pa.table({"other": [1], "score": [4]}))
    field = {"from": "score", "as": "int"}
    assert 'b.parquet: it has no column "score"' in refusal(daemon, tmp_path, fields={"x": field})
    assert labels_of(daemon, tmp_path, "x", fields={"x": {**field, "default": 9}})[0] == [
        3,
        9,
        9,
        4,
    ]


def test_partitions_are_columns(daemon, tmp_path):
    table = pa.table({"image": [jpeg(0, (8, 8))] * 3, "label": ["sea/lion", "cat", "cat"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["label"])
    (tmp_path / "_SUCCESS").touch()
    assert labels_of(daemon, tmp_path) == ([0, 0, 1], ["cat", "sea/lion"])


def test_a_folder_of_several_splits_is_refused_with_advice_that_works(daemon, tmp_path):
    for split, count in (("train", 3), ("test", 2)):
        write(tmp_path / f"{split}-00000-of-00001.parquet", pa.table({"text": ["a"] * count}))
    assert inspect(re.search(r'as in "(.*)"', refusal(daemon, tmp_path))[1])["samples"] == 3
    daemon.put("s", source=f"{tmp_path}/*.parquet", mode="eval")
    assert "named for testing or validation" in daemon.log


def test_parquet_beside_shards_or_images_is_not_the_data(tmp_path):
    for name in ("shards", "images"):
        write(tmp_path / name / "00000.parquet", pa.table({"caption": ["a"]}))
    write_shard(tmp_path / "shards/00000.tar", labelled(2))
    (tmp_path / "images/00000").mkdir()
    (tmp_path / "images/00000/a.jpg").write_bytes(jpeg(0))
    assert inspect(tmp_path / "shards")["format"] == "webdataset"
    assert inspect(tmp_path / "images")["format"] == "folder"
    assert inspect(tmp_path / "shards", "--format=parquet")["samples"] == 1


def test_files_that_cannot_be_read_say_why(daemon, tmp_path):
    table = pa.table({"text": ["some words"] * 50})
    path = Path(write(tmp_path / "a.parquet", table, write_page_checksum=True, compression="none"))
    whole = path.read_bytes()
    for data, cause in [
        (b"", "the file is empty"),
        (whole[:-20], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"<!DOCTYPE html>" * 9, "not a Parquet file"),
        (whole[:-4] + b"PARE", "encrypted"),
        (whole[:-8] + b"\xff\xff\xff\x7fPAR1", "footer is damaged"),
        (whole.replace(b"some words", b"same words", 1), "checksum is wrong"),
    ]:
        path.write_bytes(data)
        assert re.search(f"a.parquet: .*{cause}", refusal(daemon, path))
    write(path, table[:0])
    assert "it has no row" in refusal(daemon, path)
    write(path, table)
    (tmp_path / "_delta_log").mkdir()
    assert "Delta Lake" in refusal(daemon, tmp_path)
