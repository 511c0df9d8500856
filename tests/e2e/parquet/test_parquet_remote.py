"""Parquet on servers, all of them on loopback."""

import re

import numpy as np
import pyarrow as pa
import pytest

import echod
from harness import CROP_AND_FLIP, Daemon, digests, jpeg, take
from object_stores import hub, isolated, real_s3  # noqa: F401
from parquet_files import labelled_photos, read_column, write
from servers import scripted

SETTINGS = {"batch_size": 8, "augment": CROP_AND_FLIP, "echo": 2}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("stores") / "bucket", labelled_photos(120)
    for part, name in enumerate(("train-0", "train-1", "test-0")):
        write(folder / f"data/{name}.parquet", table[part * 40 :][:40], row_group_size=10)
    (folder / "README.md").touch()
    return folder


@pytest.fixture(scope="module")
def wanted(root):
    with Daemon() as daemon:
        return {
            order: digests(daemon.loader(source=f"{root}/data/train*", order=order, **SETTINGS), 30)
            for order in ("shards", "global")
        }


def send(request):
    request.send_bytes((request.server.root / request.name).read_bytes(), ETag='"1"')


@pytest.mark.threaded
def test_the_hub_gives_the_batches_of_a_local_copy(root, wanted):
    with hub(root, "secret") as server:
        env = {"HF_ENDPOINT": server.url, "HF_TOKEN": "secret"}
        with Daemon(env=env) as daemon:
            with pytest.raises(echod.Error, match="several splits") as caught:
                daemon.loader(source="hf://datasets/owner/name", **SETTINGS)
            source = re.search(r'as in "(.*)"', str(caught.value))[1]
            with daemon.loader(source=source, **SETTINGS) as loader:
                assert (loader.classes[:2], len(loader)) == (["a", "b"], 10)
                assert digests(loader, 20) == wanted["shards"][:20]
                state = loader.state_dict()
    with Daemon() as daemon:
        loader = daemon.loader(source=f"{root}/data/train*", order="shards", **SETTINGS)
        loader.load_state_dict(state)
        assert digests(loader, 10) == wanted["shards"][20:]


@pytest.mark.parametrize("order", ["shards", "global"])
def test_s3_gives_them_in_either_order(root, wanted, order):
    with real_s3(root.parent) as env, Daemon(env=env) as daemon:
        loader = daemon.loader(source="s3://bucket/data/train*", order=order, **SETTINGS)
        assert digests(loader, 30) == wanted[order]


def test_only_the_needed_columns_are_fetched(daemon, tmp_path):
    blobs = [np.random.default_rng(i).bytes(100_000) for i in range(200)]
    write(tmp_path / "a.parquet", pa.table({"id": range(200), "blob": blobs}), row_group_size=100)
    with scripted(tmp_path, send) as server:
        assert len(read_column(daemon, f"{server.url}/a.parquet", "id", "int")) == 200
    ranges = [re.findall(r"\d+", headers["Range"]) for _, headers in server.requests]
    assert sum(int(last) - int(first) for first, last in ranges) < 2_000_000


def test_a_server_without_ranges_is_named(daemon, root):
    plain = scripted(root / "data", lambda request: request.send_file(ranges=False))
    with plain as server, pytest.raises(echod.Error, match="in ranges"):
        daemon.loader(source=f"{server.url}/test-0.parquet")


@pytest.mark.filterwarnings("ignore::echod.BadSampleWarning")
def test_urls_are_fetched_only_on_request_and_without_the_sources_headers(daemon, tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(0, (8, 8)))
    with scripted(tmp_path, send) as tables, scripted(tmp_path) as images:
        urls = [f"{images.url}/{name}.jpg" for name in ("a", "gone", "a")]
        write(tmp_path / "a.parquet", pa.table({"url": urls, "text": ["a", "b", "c"]}))
        settings = {"source": f"{tables.url}/a.parquet", "mode": "eval", "headers": {"X-Key": "1"}}
        assert take(daemon.loader(**settings), 1)[0]["text"] == ["a", "b", "c"]
        assert not images.requests
        batch = next(daemon.loader(**settings, fields={"image": {"from": "url", "as": "image"}}))
        assert batch.ids.tolist() == [0, 2]
    assert not any(headers["X-Key"] for _, headers in images.requests)
