"""Every column comes as pyarrow reads it, whoever wrote the file and however."""

import decimal
import os
import subprocess

import numpy as np
import pyarrow as pa
import pytest

from parquet_files import assert_equals_pyarrow, assorted, read_column, write

pytestmark = pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")
ORDERS = ["global", "shards"]


@pytest.fixture(scope="module")
def table():
    return assorted()


@pytest.mark.parametrize("order", ORDERS)
def test_pyarrows_defaults(daemon, tmp_path, table, order):
    source = write(tmp_path / "a.parquet", table)
    assert len(assert_equals_pyarrow(daemon, source, order=order)) == 21


@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_codecs_with_lists_that_span_pages(daemon, tmp_path, table, codec):
    for version, order in zip(("1.0", "2.0"), ORDERS):
        source = write(
            tmp_path / f"{version}.parquet",
            table,
            compression=codec,
            data_page_version=version,
            row_group_size=110,
            data_page_size=2000,
            write_batch_size=7,
            dictionary_pagesize_limit=3000,
            write_page_checksum=True,
        )
        assert_equals_pyarrow(daemon, source, ["text", "blob", "tokens"], order=order)


@pytest.mark.parametrize(
    ("encoding", "columns"),
    [
        ("PLAIN", ["flag", "tiny", "long", "price", "text"]),
        ("RLE", ["flag"]),
        ("DELTA_BINARY_PACKED", ["id", "tiny", "word", "long", "tokens.list.element"]),
        ("DELTA_LENGTH_BYTE_ARRAY", ["text", "blob", "tags.list.element"]),
        ("DELTA_BYTE_ARRAY", ["name", "text", "price"]),
        ("BYTE_STREAM_SPLIT", ["word", "single", "double", "price"]),
    ],
)
def test_encodings(daemon, tmp_path, table, encoding, columns):
    encodings = dict.fromkeys(columns, encoding)
    source = write(tmp_path / "a.parquet", table, use_dictionary=False, column_encoding=encodings)
    names = [name.split(".")[0] for name in columns]
    assert sorted(assert_equals_pyarrow(daemon, source, names)) == sorted(names)


def test_rarer_types(daemon, tmp_path):
    table = pa.table(
        {
            "half": np.array([1.5, -0.0, np.inf], "f2"),
            "huge": np.array([0, 2**63, 2**64 - 1], "u8"),
            "fixed": pa.array([b"abc", b"\0\0\0", b"xyz"], pa.binary(3)),
            "wide": pa.array([decimal.Decimal(f"{n}.25") for n in (-(10**20), 0, 7)]),
            "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.uint8(), 2)),
            "map": pa.array(
                [[("a", 1)], [], [("b", 2), ("c", 3)]], pa.map_(pa.string(), pa.int8())
            ),
            "moment": pa.array([0, -(10**17), 10**18 + 1], pa.timestamp("ns")),
            "kind": pa.array(["x", "y", "x"]).dictionary_encode(),
        }
    )
    source = write(tmp_path / "a.parquet", table, use_deprecated_int96_timestamps=True)
    assert len(assert_equals_pyarrow(daemon, source)) == 9


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd"])
def test_two_large_columns_of_a_row_stay_together(daemon, tmp_path, codec, dictionary, order):
    random = np.random.default_rng(0)
    sizes = [0, 1, 127, 128, 70_000, *random.integers(5000, 40_000, 25)]
    # Bytes that repeat make Snappy refer back, and the others make it copy them as they are.
    a = [random.bytes(size) if size % 2 else random.bytes(50) * (size // 50) for size in sizes]
    b = [random.bytes(size) for size in reversed(sizes)]
    options = {"compression": codec, "use_dictionary": dictionary, "write_statistics": False}
    source = write(tmp_path / "a.parquet", pa.table({"a": a, "b": b}), **options)
    fields = {name: {"from": name, "as": "bytes"} for name in "ab"}
    with daemon.loader(source=source, fields=fields, mode="eval", order=order) as loader:
        assert [row for batch in loader for row in zip(batch["a"], batch["b"])] == list(zip(a, b))


def test_a_row_longer_than_many_pages(daemon, tmp_path):
    rows = [np.arange(size, dtype="i4") % 1000 for size in (3, 100_000, 0, 1025)]
    source = write(tmp_path / "a.parquet", pa.table({"tokens": rows}), data_page_size=1000)
    got = read_column(daemon, source, "tokens", "npy")
    assert [got[i].tolist() for i in range(4)] == [row.tolist() for row in rows]


@pytest.mark.client_side
def test_polars(daemon, tmp_path, table):
    import polars

    polars.from_arrow(table).write_parquet(tmp_path / "a.parquet")
    assert len(assert_equals_pyarrow(daemon, str(tmp_path / "a.parquet"))) == 21


@pytest.mark.client_side
@pytest.mark.parametrize("options", ["", "(PARQUET_VERSION V2, COMPRESSION zstd)"])
def test_duckdb(daemon, tmp_path, table, options):
    import duckdb

    duckdb.connect().register("rows", table).sql(f"COPY rows TO '{tmp_path}/a.parquet' {options}")
    # pyarrow can't read all that DuckDB writes in the second version.
    assert len(assert_equals_pyarrow(daemon, str(tmp_path / "a.parquet"), table=table)) == 21


@pytest.mark.client_side
def test_datasets(daemon, tmp_path, table):
    import datasets

    datasets.Dataset(table).to_parquet(tmp_path / "a.parquet")
    assert len(assert_equals_pyarrow(daemon, str(tmp_path / "a.parquet"))) == 21


SPARK = """
import sys
from pyspark.sql import SparkSession, functions
builder = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
builder.config("spark.driver.host", "127.0.0.1").config("spark.driver.bindAddress", "127.0.0.1")
spark = builder.getOrCreate()
rows = spark.read.parquet(f"{sys.argv[1]}/in.parquet")
rows = rows.withColumn("moment", functions.timestamp_seconds("id")).repartition(2)
rows.write.parquet(f"{sys.argv[1]}/usual")
rows.withColumn("part", rows.id % 3).write.partitionBy("part").parquet(f"{sys.argv[1]}/parts")
rows.write.option("parquet.writer.version", "v2").parquet(f"{sys.argv[1]}/v2", compression="lz4")
spark.conf.set("spark.sql.parquet.writeLegacyFormat", "true")
rows.write.parquet(f"{sys.argv[1]}/legacy")
"""

# Spark needs Java and 500 MB, so it is no requirement: name a Python that has pyspark.
if os.environ.get("ECHOD_SPARK_PYTHON"):

    def test_spark(daemon, tmp_path, table):
        write(tmp_path / "in.parquet", table)
        command = [os.environ["ECHOD_SPARK_PYTHON"], "-c", SPARK, tmp_path]
        env = {**os.environ, "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": command[0]}
        subprocess.run(command, check=True, cwd=tmp_path, env=env)
        for name in ("usual", "v2", "legacy"):
            assert len(assert_equals_pyarrow(daemon, str(tmp_path / name))) == 22
        ids = read_column(daemon, str(tmp_path / "parts"), "id", "int")
        parts = read_column(daemon, str(tmp_path / "parts"), "part", "int")
        assert len(ids) == len(table)
        assert parts == {i: ids[i] % 3 for i in ids}
