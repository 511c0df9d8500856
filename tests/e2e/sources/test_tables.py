"""CSV, TSV and JSON Lines tables, metadata files, and lists of files."""

import csv
import gzip
import io
import json
import random
import shutil

import numpy as np
import pytest

import echod
from harness import Daemon, digests, echoctl, encode, picture
from servers import scripted

NAMES = ["dog", "cat", "Émeu", "cat", "dog", "ant"]
CLASSES = ["ant", "cat", "dog", "Émeu"]
LABELS = [CLASSES.index(name) for name in NAMES]
IMAGE = {"as": "image"}

pytestmark = pytest.mark.filterwarnings("error::echod.DataWarning")


@pytest.fixture(scope="module")
def daemon():
    with Daemon() as running:
        yield running


@pytest.fixture
def data(tmp_path):
    (tmp_path / "pics").mkdir()
    for i in range(6):
        (tmp_path / f"pics/{i}.png").write_bytes(encode(picture(i, (8, 8)), "PNG"))
    return tmp_path


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def read(daemon, source, **settings):
    with daemon.loader(source=source, mode="eval", **settings) as loader:
        batch = next(loader)
        return {
            k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in batch.items()
        }, loader.classes


def pictures(places=range(6)):
    return [np.asarray(picture(i, (8, 8))).tolist() for i in places]


def lines(pattern, header="", end="\n", values=NAMES):
    return (
        end.join([header] * bool(header) + [pattern.format(i, v) for i, v in enumerate(values)])
        + end
    )


TABLES = {
    "plain.csv": lines("pics/{}.png,{}", "path,label"),
    "excel.csv": "\ufeff" + lines("pics\\{}.png;{};", "File Name;Class;", "\r\n") + ";;\r\n",
    "named-delimiter.csv": "sep=|\n" + lines("pics/{}.png|{}", "image|label"),
    "pandas.csv": lines('{0},"./pics/{0}.png", {1} ', ",filename,category"),
    "subfolder.csv": lines("{}.png,{}", "image,label", "\r"),
    "kaggle.csv": lines("{},{}", "id,breed"),
    "no-header.tsv": lines("{}.png\t{}"),
    "quotes.tsv": lines('{}.png\t{}\t"a 5" nail', "image\tlabel\tnote"),
    "caffe.txt": lines("pics/{}.png {}"),
    "rows.jsonl": lines(
        '{{"image": {{"path": "{}.png"}}, "label": "{}", "score": NaN}}', end="\r\n\n"
    ),
    "packed.csv.gz": gzip.compress(lines("pics/{}.png,{}", "path,label").encode()),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_as_people_save_it_gives_its_images_and_labels(daemon, data, name):
    batch, classes = read(daemon, write(data / name, TABLES[name]))
    assert batch == {"image": pictures(), "label": LABELS}
    assert classes == CLASSES


def test_cells_equal_those_that_the_csv_module_wrote(daemon, tmp_path):
    chance = random.Random(1)
    for number, delimiter in enumerate(",;\t|"):
        rows = [
            [
                "x" + "".join(chance.choices("ab ,;|\t\"'\né", k=chance.randrange(9))) + "y"
                for _ in range(3)
            ]
            for _ in range(50)
        ]
        csv.writer(out := io.StringIO(), delimiter=delimiter).writerows([list("abc"), *rows])
        fields = {name: {"from": name, "as": "text"} for name in "abc"}
        batch, _ = read(daemon, write(tmp_path / f"{number}.csv", out.getvalue()), fields=fields)
        assert [list(row) for row in zip(*batch.values())] == rows


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "image,label\n0.png,a\n1.png,b,c\n", "line 3: it has 3 cells.*has 2"),
        ("a.csv", 'image,label\n0.png,"a\n1.png,b\n', "line 2: a quotation mark"),
        ("a.csv", "image,label\n0.png,é\n".encode("cp1252"), "line 2 is not UTF-8"),
        ("a.csv", "image,label\n0.png,a\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("a.csv", "image,label,label\n0.png,a,b\n", 'two columns are named "label"'),
        ("a.csv", "Birds,\nimage,label\n0.png,a\n", 'line 2: .*only "Birds"'),
        ("a.csv", "image,label\n0.png,\n", "the column of labels is empty"),
        ("a.csv", "image,label\n", "has no rows"),
        ("a.csv", "image,label\n0.png,1\n1.png,2\n2.png,?\n", r'has numbers, and also "\?"'),
        ("a.csv", "image;label\n0.png;0,5\n1.png;1,5\n", 'has numbers, and also "0,5"'),
        ("a.csv", "image,class,target\n0.png,a,1\n", 'several columns.*"class" .text., "target"'),
        ("a.csv", "image,age,sex\n0.png,3,f\n", 'no column has a usual name.*"age"'),
        ("a.csv", "image,label\nelsewhere/0.png,1\n", 'such as "elsewhere/0.png".*"root"'),
        ("a.jsonl", '{"text": "a"}\n{"text": b}\n', "line 2: its JSON is malformed"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b\n', "line 2: its JSON is malformed"),
        ("a.jsonl", '{"text": "a"}\n["b"]\n', "line 2: a row must be a JSON object"),
        ("a.json", '[{"text": "a"}]', 'set "format" to "table"'),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(daemon, data, name, text, message):
    with pytest.raises(echod.Error, match=f"{name}: .*{message}"):
        read(daemon, write(data / name, text))


def test_root_settles_which_folder_has_the_files(daemon, data):
    shutil.copytree(data / "pics", data / "other")
    shutil.copy(data / "pics/5.png", data / "other/0.png")
    table = write(data / "a.csv", "image,label\n0.png,1\n")
    with pytest.raises(echod.Error, match=r'other and in .*pics; say which with "root"'):
        read(daemon, table)
    assert read(daemon, table, root=data / "other")[0]["image"] == pictures([5])
    assert read(daemon, table, root=data / "pics")[0]["image"] == pictures([0])


def test_labels_are_numbers_unless_they_are_names(daemon, data):
    table = write(
        data / "a.csv", lines("{}.png,{}", "image,label", values=["10", "2.0", "NA", "10"])
    )
    label = {"as": "int", "default": -1}
    assert read(daemon, table, fields={"label": label}) == ({"label": [10, 2, -1, 10]}, None)
    write(table, lines("{}.png,{}", "image,label", values=["10", "2", "", "10"]))
    assert read(daemon, table, fields={"label": label}, classes=["2", "10"])[0]["label"] == [
        1,
        0,
        -1,
        1,
    ]
    write(table, lines("{}.png,{}", "image,label", values=[0.5, 2]))
    assert read(daemon, table)[0]["label"] == [0.5, 2]
    write(table, lines("{}.png,{}", "image,label", values=[True, True]))
    assert read(daemon, table)[0]["label"] == [1, 1]


@pytest.mark.parametrize("twin", ["Café", "café.", "cafe\u0301", "\uff43afé"])
def test_names_that_are_nearly_the_same_are_noticed(daemon, data, twin):
    table = write(data / "a.csv", lines("{}.png,{}", "image,label", values=["café", "cafe", twin]))
    with pytest.warns(echod.DataWarning, match=r"differ only in how they are written.*\(1: "):
        assert len(read(daemon, table)[1]) == 3


def test_names_that_are_nearly_the_same_are_noticed_in_json_lines(daemon, data):
    row = '{{"path": "{}.png", "label": "{}", "weight": 1.5, "caption": "a cup"}}'
    table = write(data / "a.jsonl", lines(row, values=["café", "DOG", "dog"]))
    with pytest.warns(echod.DataWarning, match="differ only in how they are written"):
        assert read(daemon, table)[1] == ["DOG", "café", "dog"]


@pytest.mark.parametrize("odd", ["1.200", "inf"])
def test_a_cell_that_turns_whole_labels_into_floats_is_noticed(daemon, data, odd):
    table = write(data / "a.tsv", lines("{}.png\t{}", "image\tlabel", values=[3, odd, 7]))
    with pytest.warns(echod.DataWarning, match=f'into floats.*1: "{odd}" in "label"'):
        read(daemon, table)
    fields = {"image": IMAGE | {"from": "image"}, "label": {"from": "label", "as": "float"}}
    assert read(daemon, table, fields=fields)[0]["label"] == pytest.approx([3, float(odd), 7])
    write(table, lines("{}.png\t{}", "image\tlabel", values=[3, "1.200", 0.25]))
    assert read(daemon, table)[0]["label"] == pytest.approx([3, 1.2, 0.25])


def test_columns_that_are_no_single_label_are_not_silently_taken_for_one(daemon, data):
    table = write(data / "a.csv", lines("{}.png,{}", "path,split", values=["train", "test"] * 2))
    with pytest.warns(echod.DataWarning, match="rows of all its splits"):
        assert list(read(daemon, table)[0]) == ["image"]
    table = write(data / "b.csv", lines("{}.png,{}", "path,labels", values=["a", "b", "a b"]))
    with pytest.warns(echod.DataWarning, match='multi_hot .1: "a b"'):
        read(daemon, table)


def test_a_row_of_totals_adds_no_class(daemon, data):
    table = write(data / "a.csv", TABLES["plain.csv"] + "Total,all\n")
    with pytest.warns(echod.DataWarning, match="Total"), pytest.warns(echod.BadSampleWarning):
        assert read(daemon, table) == ({"image": pictures(), "label": LABELS}, CLASSES)


def test_each_column_of_names_has_classes_of_its_own(daemon, data):
    table = write(data / "a.csv", "size,label\nsmall,b\nbig,c\n")
    fields = {"size": {"as": "int"}, "label": {"as": "int"}}
    assert read(daemon, table, fields=fields, classes=list("cab")) == (
        {"size": [1, 0], "label": [2, 0]},
        list("cab"),
    )
    with pytest.warns(echod.BadSampleWarning, match='row 1: .*"c", which is none of the 2 classes'):
        assert read(daemon, table, fields=fields, classes=list("ab"))[0]["label"] == [1]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        (["a b|c", "", "d", "c|d|a b"], ["a b", "c", "d"]),
        (["a b", "", "c", "b c  a"], ["a", "b", "c"]),
        (["a, b", "", "c", "b,c,a"], ["a", "b", "c"]),
        (["['a, x', 'b']", "[]", "['c']", "['b', \"c\", 'a, x']"], ["a, x", "b", "c"]),
        (["0 1", "", "2", "1 2 0"], ["0", "1", "2"]),
        (["[1 1 0]", "[0 0 0]", "[0 0 1]", "[1 1 1]"], ["0", "1", "2"]),
        ([["a b", "c"], [], ["d e"], ["c", "d e", "a b"]], ["a b", "c", "d e"]),
        ([[0, 1], [], [2], [1, 2, 0]], ["0", "1", "2"]),
        ([[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1]], ["0", "1", "2"]),
    ],
)
def test_multi_hot_takes_lists_and_separated_names(daemon, tmp_path, cells, classes):
    if isinstance(cells[0], str):
        csv.writer(out := io.StringIO()).writerows([("id", "tags"), *enumerate(cells)])
        table = write(tmp_path / "a.csv", out.getvalue())
    else:
        table = write(tmp_path / "a.jsonl", "\n".join(json.dumps({"tags": c}) for c in cells))
    wanted = [[1, 1, 0], [0, 0, 0], [0, 0, 1], [1, 1, 1]]
    assert read(daemon, table, fields={"y": {"as": "multi_hot"}}) == ({"y": wanted}, classes)


def test_lists_of_two_classes_are_not_taken_for_each_other(daemon, tmp_path):
    def hot(*cells):
        table = write(tmp_path / "a.jsonl", "\n".join(json.dumps({"labels": c}) for c in cells))
        return read(daemon, table, fields={"y": {"as": "multi_hot"}})[0]["y"]

    assert hot([0, 1], [1, 0], [1, 1]) == [[0, 1], [1, 0], [1, 1]]
    assert hot([0, 1], [1], [0]) == [[1, 1], [0, 1], [1, 0]]


def test_a_table_needs_no_files(daemon, tmp_path):
    rows = [{"q": {"text": f"line\n{i} é"}, "ids": list(range(i + 1))} for i in range(5)]
    parts = [
        write(tmp_path / "a.json", json.dumps(rows[:2], indent=1)),
        write(tmp_path / "b.jsonl", "\n".join(map(json.dumps, rows[2:]))),
    ]
    fields = {
        "q": {"from": "q.text", "as": "text"},
        "ids": {"from": "ids", "as": "npy"},
        "key": {"from": "__key__", "as": "text"},
    }
    batch, _ = read(daemon, parts, format="table", fields=fields)
    assert batch["q"] == [row["q"]["text"] for row in rows]
    assert [ids.tolist() for ids in batch["ids"]] == [row["ids"] for row in rows]
    assert batch["key"][1:3] == ["a.json/1", "b.jsonl/0"]


def test_a_missing_file_is_a_bad_sample_until_it_is_back(daemon, data):
    table = write(data / "a.csv", TABLES["plain.csv"])
    (data / "pics/0.png").rename(data / "away")
    with (
        pytest.warns(echod.DataWarning, match=r"files are missing.*\(1: .*pics/0.png"),
        pytest.warns(echod.BadSampleWarning, match="0.png: the file is missing"),
    ):
        assert read(daemon, table)[0] == {"image": pictures(range(1, 6)), "label": LABELS[1:]}
    (data / "away").rename(data / "pics/0.png")
    assert read(daemon, table)[0]["label"] == LABELS


def test_cells_may_be_urls_and_the_table_remote(daemon, data):
    with scripted(data / "pics") as server:
        write(data / "pics/a.csv", TABLES["plain.csv"])
        assert read(daemon, f"{server.url}/a.csv")[0] == {"image": pictures(), "label": LABELS}
        table = write(
            data / "b.csv",
            lines(server.url + "/pics/{}.png,{}", "url,label", values=[*NAMES, "ant"]),
        )
        with pytest.warns(echod.BadSampleWarning, match="6.png"):
            assert read(daemon, table)[0] == {"image": pictures(), "label": LABELS}


def test_metadata_changes_neither_a_folders_batches_nor_its_states(daemon, tmp_path):
    paths = [f"{name}/{i}.png" for i, name in enumerate(["10", "2", "10", "2", "1", "1"])]
    for i, path in enumerate(paths):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        write(tmp_path / path, encode(picture(i, (8, 8)), "PNG"))
    with daemon.loader(source=tmp_path, batch_size=2, echo=2) as plain:
        state, wanted = plain.state_dict(), digests(plain, 6)
    write(
        tmp_path / "metadata.csv", "file_name,text\n" + "".join(f"{p},about {p}\n" for p in paths)
    )
    with daemon.loader(source=tmp_path, batch_size=2, echo=2) as described:
        described.load_state_dict(state)
        assert digests(described, 6) == wanted
    batch, _ = read(daemon, tmp_path, fields={"image": IMAGE, "text": {"as": "text"}})
    assert batch["text"] == [f"about {path}" for path in sorted(paths)]
    assert batch["image"] == pictures(map(paths.index, sorted(paths)))


def test_advice_about_metadata_with_another_header_works(daemon, data):
    table = write(data / "pics/metadata.csv", lines("{}.png,{}", "File Name,label"))
    with pytest.warns(echod.DataWarning, match='no column "file_name".*give that file'):
        assert list(read(daemon, data / "pics")[0]) == ["image"]
    assert read(daemon, table)[0] == {"image": pictures(), "label": LABELS}


def test_a_preview_lists_the_classes_of_a_multi_hot(daemon, data):
    table = write(data / "a.csv", "image,tags\n0.png,a|c\n")
    daemon.put("tagged", source=str(table), batch_size=1, classes=list("abc"))
    assert '"label": [0, 2]' in json.dumps(daemon.call("GET", "/v1/streams/tagged/preview"))
    daemon.call("DELETE", "/v1/streams/tagged")


def test_metadata_gives_boxes_and_counts_images_that_it_lacks(daemon, data):
    rows = [
        {
            "file_name": f"pics/{i}.png",
            "objects": {"bbox": [[1, 2, 3, 4]] * i, "category": ["b", "a"][:i]},
        }
        for i in range(3)
    ]
    write(data / "metadata.jsonl", "\n".join(map(json.dumps, rows)))
    fields = {
        "image": IMAGE,
        "boxes": {"from": "objects.bbox", "as": "boxes", "layout": "xywh"},
        "labels": {"from": "objects.category", "as": "int"},
    }
    with pytest.warns(echod.DataWarning, match=r"no row in the metadata.*\(3, such as .*3.png"):
        batch, classes = read(daemon, data, fields=fields)
    assert [boxes.tolist() for boxes in batch["boxes"]] == [[[1, 2, 4, 6]] * i for i in range(3)]
    assert ([labels.tolist() for labels in batch["labels"]], classes) == (
        [[], [1], [1, 0]],
        ["a", "b"],
    )


def test_a_state_survives_a_move_but_not_a_changed_label(daemon, data, tmp_path_factory):
    settings = {"batch_size": 2, "echo": 2}
    with daemon.loader(source=write(data / "a.csv", TABLES["plain.csv"]), **settings) as first:
        digests(first, 3)
        state, wanted = first.state_dict(), digests(first, 5)
    moved = shutil.copytree(data, tmp_path_factory.mktemp("moved") / "data")
    with daemon.loader(source=moved / "a.csv", **settings) as second:
        second.load_state_dict(state)
        assert digests(second, 5) == wanted
    write(moved / "b.csv", TABLES["plain.csv"].replace("0.png,dog", "0.png,cat"))
    with daemon.loader(source=moved / "b.csv", **settings) as third, pytest.raises(echod.Error):
        third.load_state_dict(state)


@pytest.mark.client_side
def test_a_list_of_files_takes_labels_of_any_kind(daemon, data, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "cache"))
    monkeypatch.chdir(data)
    files = [f"pics/{i}.png" for i in (3, 1, 1)]
    assert read(daemon, files, labels=np.array([7, 0, 2])) == (
        {"image": pictures([3, 1, 1]), "label": [7, 0, 2]},
        None,
    )
    assert read(daemon, iter(files), labels=("b", "a", "b"))[0]["label"] == [1, 0, 1]
    assert read(daemon, files, labels=[{"a", "b"}, [], ["b"]])[0]["label"] == [
        [1, 1],
        [0, 0],
        [0, 1],
    ]
    fields = {"raw": {"from": "png", "as": "bytes"}, "y": {"as": "int"}}
    batch, _ = read(daemon, ["3.png"], root="pics", labels=[4], fields=fields)
    assert batch == {"raw": [(data / files[0]).read_bytes()], "y": [4]}
    with pytest.raises(echod.Error, match="there are 2 of them, for 3 files"):
        read(daemon, files, labels=[0, 1])


@pytest.mark.client_side
def test_a_list_of_files_may_be_longer_than_a_request(daemon, data, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "cache"))
    deep = data.joinpath(*["x" * 250] * 8)
    shutil.copytree(data / "pics", deep)
    files = [f"{deep}/{i % 6}.png" for i in range(9000)]
    with daemon.loader(source=files, mode="eval", batch_size=7) as loader:
        assert loader.samples == 9000
        assert next(loader)["image"].tolist() == pictures([*range(6), 0])


def test_inspect_counts_classes_and_what_is_left_out(data):
    table = write(data / "a.csv", TABLES["plain.csv"] + "path,label\npics/9.png,ant\n")
    report = json.loads(echoctl("inspect", table, "--json"))
    assert (report["format"], report["samples"], report["names"]) == ("table", 7, ["path", "label"])
    assert report["class_counts"] == {"ant": 2, "cat": 2, "dog": 2, "Émeu": 1}
    assert [(n["cause"][:16], n["count"]) for n in report["notices"]] == [
        ("rows that repeat", 1),
        ("files are missin", 1),
    ]
    assert "rows that repeat the header are skipped (1: line 8)" in echoctl("inspect", table)
