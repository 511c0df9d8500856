"""Made-up Parquet files, and a comparison of what echod delivers with what pyarrow reads."""

import datetime
import decimal
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from harness import jpeg

FILE_STRUCT = pa.struct([("bytes", pa.binary()), ("path", pa.string())])


def assorted(rows=300, seed=0):
    """A column of each kind, each with a few nulls."""
    random = np.random.default_rng(seed)

    def column(make, kind):
        return pa.array([None if i % 37 == 5 else make(i) for i in range(rows)], kind)

    def whole(low, high, size=None):
        return random.integers(low, high, size).tolist()

    def words(most):
        return " ".join(f"wörd{each}" for each in whole(0, 50, whole(0, most)))

    return pa.table(
        {
            "id": pa.array(range(rows), pa.int64()),
            "flag": column(lambda i: i % 3 == 0, pa.bool_()),
            "tiny": column(lambda _: whole(-128, 128), pa.int8()),
            "short": column(lambda _: whole(0, 65536), pa.uint16()),
            "word": column(lambda _: whole(-(2**31), 2**31), pa.int32()),
            "long": column(lambda _: whole(-(2**63), 2**63), pa.int64()),
            "single": column(lambda _: random.normal(), pa.float32()),
            "double": column(lambda _: random.normal(), pa.float64()),
            "price": column(
                lambda _: decimal.Decimal(whole(-9999, 9999)) / 100, pa.decimal128(9, 2)
            ),
            "day": column(lambda i: datetime.date.fromordinal(730000 + i), pa.date32()),
            "name": column(lambda i: f"name {i % 7}", pa.string()),
            "text": column(lambda _: words(300), pa.string()),
            "blob": column(lambda _: random.bytes(whole(0, 3000)), pa.binary()),
            "tokens": column(lambda _: whole(0, 50_000, whole(0, 90)), pa.list_(pa.int32())),
            "boxes": column(
                lambda i: random.random((i % 4, 4)).tolist(), pa.list_(pa.list_(pa.float32()))
            ),
            "tags": column(lambda i: [f"tag{k}" for k in range(i % 4)], pa.list_(pa.string())),
            "meta": column(
                lambda i: {"width": i, "inner": {"note": words(3), "scores": [0.5] * (i % 3)}}, None
            ),
            "points": column(lambda i: [{"x": k, "y": -k} for k in range(i % 5)], None),
        }
    )


def with_features(table, **features):
    """As Hugging Face's `datasets` describes its columns."""
    return table.replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )


def class_label(*names):
    return {"_type": "ClassLabel", "names": list(names)}


def photos(images, labels, names="abcdefghij"):
    cells = [{"bytes": each, "path": f"{i}.jpg"} for i, each in enumerate(images)]
    table = pa.table({"image": pa.array(cells, FILE_STRUCT), "label": pa.array(labels, pa.int64())})
    return with_features(table, image={"_type": "Image"}, label=class_label(*names))


def labelled_photos(count):
    """The samples of harness.labelled."""
    return photos([jpeg(i) for i in range(count)], [i % 10 for i in range(count)])


def write(path, table, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return str(path)


def leaves(kind, name="", pick=lambda value: value):
    """Yields each leaf's name, its type, and a function that takes its part of a row's value."""
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    if pa.types.is_map(kind):
        kind = pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))
    if pa.types.is_struct(kind):
        for place, field in enumerate(kind):

            def member(value, key=field.name, place=place):
                value = pick(value)
                return value and value[key if isinstance(value, dict) else place]

            yield from leaves(field.type, f"{name}.{field.name}", member)
    elif pa.types.is_nested(kind):
        for leaf, leaf_kind, inner in leaves(kind.value_type, name):

            def each(value, inner=inner):
                value = pick(value)
                return value and [inner(element) for element in value]

            yield leaf, leaf_kind, each
    else:
        yield name, kind.value_type if pa.types.is_dictionary(kind) else kind, pick


def is_text(kind):
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or kind == pa.string_view()


def is_binary(kind):
    return "binary" in str(kind)


def flatten(value):
    return [x for each in value for x in flatten(each)] if isinstance(value, list) else [value]


def as_delivered(value, kind):
    """What a field gives for pyarrow's value, or None where the row is a bad sample."""
    flat = flatten(value)
    if any(each is None for each in flat):
        return None
    if is_text(kind) or is_binary(kind):
        if len(flat) > 1 and (is_binary(kind) or flat != value or "\n" in "".join(flat)):
            return None
        return "\n".join(flat) if is_text(kind) else b"".join(flat)
    try:
        return np.array(value, "f8" if pa.types.is_decimal(kind) else kind.to_pandas_dtype())
    except ValueError:
        return None


def expected_columns(table):
    """Yields each column's name, the kind of field that takes it, and its good rows by number."""
    for name, column in zip(table.column_names, table.columns):
        if pa.types.is_temporal(column.type):
            column = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        values = column.to_pylist()
        for leaf, kind, pick in leaves(column.type, name):
            rows = {i: as_delivered(pick(value), kind) for i, value in enumerate(values)}
            field = "text" if is_text(kind) else "bytes" if is_binary(kind) else "npy"
            yield leaf, field, {i: row for i, row in rows.items() if row is not None}


def read_column(daemon, source, column, kind, **settings):
    field = {"from": column, "as": kind, **({"ragged": True} if kind == "npy" else {})}
    settings = {"mode": "eval", "batch_size": 64, "fields": {"it": field}, **settings}
    with daemon.loader(source=source, **settings) as loader:
        return {
            int(i): np.array(row) if kind == "npy" else row
            for batch in loader
            for i, row in zip(batch.ids, batch["it"])
        }


def assert_same_rows(got, expected, column):
    assert sorted(got) == sorted(expected), column
    for i, row in expected.items():
        if not isinstance(row, np.ndarray):
            assert got[i] == row, (column, i)
        elif row.size:
            assert (got[i].dtype, got[i].shape) == (row.dtype, row.shape), (column, i)
            assert got[i].tobytes() == row.tobytes(), (column, i)
        else:
            assert not got[i].size, (column, i)


def assert_equals_pyarrow(daemon, source, only=None, table=None, **settings):
    """Returns the columns that it compared, with `table` if one is given."""
    compared = []
    for column, kind, rows in expected_columns(table or pq.read_table(source)):
        if not only or column in only:
            assert_same_rows(read_column(daemon, source, column, kind, **settings), rows, column)
            compared.append(column)
    return compared
