"""No job or user can take so much that the next is refused."""

import json
import os
import tempfile
from pathlib import Path

import pytest

import echod
from echod._api import request
from harness import Daemon, as_user, digest, digests, labelled, write_shard

ALICE, BOB = 61001, 61002
as_root = pytest.mark.skipif(os.geteuid(), reason="only root can act as other users")
LABELS = {"batch_size": 2, "fields": {"label": {"as": "int"}}}
BATCH_BYTES = 2**20 * 3


def megapixel_batches(source):
    return {"source": source, "batch_size": 4, "augment": [{"op": "resize", "size": [512, 512]}]}


def memory(batches):
    return "--memory", int(batches * BATCH_BYTES)


@pytest.fixture
def host():
    with tempfile.TemporaryDirectory() as top:
        os.chmod(top, 0o755)
        Path(top, "c.json").write_text(json.dumps({"allow": [top], "group": "root"}))
        with Daemon("--config", f"{top}/c.json", *memory(20), folder=f"{top}/run") as daemon:
            daemon.source = write_shard(f"{top}/a.tar", labelled(16, (8, 8)))
            yield daemon


@pytest.mark.parametrize("batches", [24.5, 30, 40])
def test_early_ranks_leave_room_for_later_ones(small, batches):
    with Daemon(*memory(batches)) as daemon:
        ranks = [
            daemon.loader("s", **megapixel_batches(small), job="j", rank=rank, world_size=8)
            for rank in range(8)
        ]
        assert len({sample for rank in ranks for sample in next(rank).ids}) == 32


def test_a_resume_needs_no_second_ring_and_keeps_the_batch_in_hand(small):
    with Daemon(*memory(4.5)) as daemon, daemon.loader(**megapixel_batches(small)) as loader:
        held = next(loader)
        state, before = loader.state_dict(), digest(held)
        wanted = digests(loader, 4)
        for _ in range(3):
            loader.load_state_dict(state)
            assert digests(loader, 4) == wanted
        assert digest(held) == before
        assert daemon.call("GET", "/v1/status")["memory"]["rings"] <= 4.5 * BATCH_BYTES


@as_root
def test_one_user_leaves_memory_for_the_rings_of_the_next(host):
    def take_all():
        loaders = []
        while True:
            try:
                loaders.append(host.loader(**megapixel_batches(host.source)))
            except echod.Error as error:
                return len(loaders), str(error), host.call("GET", "/v1/status")["memory"]

    count, message, used = as_user(ALICE, take_all)
    assert (count, "half of what others leave" in message) == (3, True)
    assert used["rings"] <= used["budget"] / 2


@as_root
def test_one_user_leaves_streams_for_the_next(host):
    def make_streams():
        for count in range(1024):
            try:
                request(str(host.folder), "PUT", f"/v1/streams/s{count}", settings)
            except echod.Error as error:
                return count, str(error)

    settings = {"source": host.source, **LABELS}
    count, message = as_user(ALICE, make_streams)
    assert (count, "your share" in message) == (512, True)
    assert as_user(BOB, lambda: next(host.loader(**settings)).step) == 0


@as_root
def test_no_user_can_take_the_name_of_an_unnamed_loader_of_another(host):
    settings = {"source": host.source, **LABELS}
    name = as_user(ALICE, lambda: host.loader(**settings).name)
    host.call("DELETE", f"/v1/streams/{name}")
    for taken in (name, f"{name}-more"):
        status, reply = host.curl(f"/v1/streams/{taken}", "-X", "PUT", body=settings, user=BOB)
        assert (status, "kept for an unnamed loader" in reply["error"]["message"]) == (403, True)
    assert host.curl("/v1/streams/auto-1-train", "-X", "PUT", body=settings, user=BOB)[0] == 201
    assert as_user(ALICE, lambda: host.loader(**settings).name) == name


def test_a_job_name_is_plain_text(daemon, train):
    with pytest.raises(echod.Error, match=r'job: "x\\x1b\[31m" has control characters'):
        daemon.loader(**train, job="x\x1b[31m")
    with daemon.loader(**train, job="größe/1") as loader:
        assert [job["job"] for job in daemon.stats(loader.name)["jobs"]] == ["größe/1"]
