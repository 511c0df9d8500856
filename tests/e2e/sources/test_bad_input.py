"""Each fault of the user's gets a message with its place, its cause and a remedy."""

import lzma
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import echod
from harness import CROP_AND_FLIP, Daemon, jpeg, labelled, write_shard

SIZE = (16, 16)


def refusal(daemon, **settings):
    status, reply = daemon.curl("/v1/streams/s", "-X", "PUT", body={"batch_size": 2, **settings})
    assert 400 <= status < 500, reply
    assert daemon.call("GET", "/v1/streams") == {"streams": []}
    return reply["error"]["message"]


@pytest.fixture
def shard(tmp_path):
    return Path(write_shard(tmp_path / "a.tar", labelled(6, SIZE), tarfile.GNU_FORMAT))


def member(shard, name):
    with tarfile.open(shard) as tar:
        return tar.getmember(name)


def test_a_missing_source(daemon, shard):
    folder = shard.parent
    assert re.match(
        f"{folder}/b.tar: No such file.*check", refusal(daemon, source=f"{folder}/b.tar")
    )
    assert f"{folder}/b.tar: No such" in refusal(daemon, source=f"{folder}/{{a,b}}.tar")
    assert f"{folder}/x*.tar: matches no file" in refusal(daemon, source=f"{folder}/x*.tar")
    assert "relative" in refusal(daemon, source="a.tar")
    assert "never closed" in refusal(daemon, source=f"{folder}/{{0..3.tar")
    assert "not ftp; use a command" in refusal(daemon, source="ftp://127.0.0.1/a.tar")


def test_an_empty_source(daemon, tmp_path):
    assert f"{tmp_path}: the source is empty" in refusal(daemon, source=str(tmp_path))
    (tmp_path / "cats").mkdir()
    assert "the source is empty" in refusal(daemon, source=str(tmp_path))
    assert "a.tar: the source is empty" in refusal(
        daemon, source=write_shard(tmp_path / "a.tar", [])
    )
    (tmp_path / "b.tar").touch()
    assert "b.tar: the file is empty" in refusal(daemon, source=f"{tmp_path}/b.tar")


def test_a_link_that_loops(daemon, tmp_path):
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats/again").symlink_to(tmp_path / "cats")
    assert "cats/again: links back" in refusal(daemon, source=str(tmp_path))


@pytest.mark.parametrize("damage", [b"X", bytes(512), bytes(1024)])
def test_a_damaged_header(daemon, shard, damage):
    offset = member(shard, "000003.cls").offset
    with shard.open("r+b") as file:
        file.seek(offset)
        file.write(damage)
    message = refusal(daemon, source=str(shard))
    assert message.startswith(f"{shard}: damaged tar header at byte {offset} ")
    assert message.endswith("copy or pack the shard again")


def test_a_shard_never_ends_early_in_silence(daemon, shard):
    whole, last = shard.read_bytes(), member(shard, "000005.cls")
    random = np.random.default_rng(0)
    for length in [*range(512, last.offset_data + 513, 512), *random.integers(1, last.offset, 10)]:
        shard.write_bytes(whole[:length])
        assert re.match(f"{shard}: .*cut short.*again", refusal(daemon, source=str(shard)))
    shard.write_bytes(whole + whole)
    assert "joined with cat" in refusal(daemon, source=str(shard))
    shard.write_bytes(whole[: last.offset] + bytes(5 << 20))
    assert "unfinished download" in refusal(daemon, source=str(shard))


def test_files_that_are_no_plain_shards(daemon, shard):
    shard.write_bytes(lzma.compress(shard.read_bytes()))
    assert "a.tar: compressed with xz" in refusal(daemon, source=str(shard))
    shard.write_text("<html>Not found</html>")
    assert "a.tar: not a tar archive" in refusal(daemon, source=str(shard))
    write_shard(shard, [("k", {"jpg": jpeg(0), "JPG": jpeg(1)})])
    assert "sample k has two .jpg members" in refusal(daemon, source=str(shard))
    write_shard(shard, [("k", {"mp": b"", "ten": b""})])
    assert 'only: mp, ten; say what to take in "fields"' in refusal(daemon, source=str(shard))


def test_members_that_lie_apart_in_a_shard_that_is_streamed(daemon, shard):
    write_shard(shard, [(key, {e: m[e]}) for e in ("cls", "jpg") for key, m in labelled(40, SIZE)])
    assert "tar --sort=name" in refusal(daemon, source=str(shard), order="shards")


def test_images_of_different_sizes(daemon, shard):
    remedy = r"sample 0*\d+: .* 20x16 here, but 16x16 for 000000; .*add an operation that fixes it"
    samples = labelled(2000, SIZE)
    samples[1][1]["jpg"], original = jpeg(0, (20, 16)), samples[1][1]["jpg"]
    assert re.search(remedy, refusal(daemon, source=write_shard(shard, samples)))
    samples[1][1]["jpg"], samples[1900][1]["jpg"] = original, samples[1][1]["jpg"]
    with daemon.loader(source=write_shard(shard, samples), mode="eval", batch_size=100) as loader:
        for _ in range(19):
            next(loader)
        with pytest.raises(echod.Error, match=remedy):
            next(loader)


def test_fewer_samples_than_one_step_needs(daemon, shard):
    message = refusal(daemon, source=str(shard), batch_size=7)
    assert re.match(f"{shard} has 6 samples, but one step needs 7 .*lower batch_size", message)
    with pytest.raises(echod.Error, match=r"needs 8 \(batch_size 2 times world_size 4\)"):
        daemon.loader(source=shard, batch_size=2, world_size=4)


def test_a_ring_larger_than_the_memory(small):
    with Daemon("--memory", "8M") as daemon:
        message = refusal(daemon, source=small, augment="imagenet", batch_size=64)
    assert "raise --memory or lower batch_size" in message


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"batchsize": 2}, r'^batchsize: unknown setting \(allowed: .*did you mean "batch_size"'),
        ({"echo": {"facter": 2}}, r'^echo\.facter: unknown .*did you mean "factor"'),
        ({"echo": 0.5}, r'^echo\.factor: want a number from 1 to 64, or "auto", got 0\.5'),
        ({"echo": {"at": "decode"}}, r'^echo\.at: want one of after_read, .*"after_decode"\?'),
        ({"batch_size": 0}, "^batch_size: want a whole number from 1 to 65536, got 0"),
        ({"batch_size": 2.5}, "^batch_size: want a whole number"),
        ({"batch_size": True}, "^batch_size: want a whole number"),
        ({"source": None}, "^source: this setting is required"),
        ({"source": []}, "^source: want a path"),
        ({"mode": "test"}, "^mode: want one of train, eval"),
        ({"mode": "eval", "epoch_steps": 3}, "^epoch_steps: "),
        ({"read_limit": 0}, "^read_limit: want a size"),
        ({"augment": "imagnet"}, '^augment: .*did you mean "imagenet"'),
        ({"augment": [{"op": "resize"}]}, r"^augment\[0\]\.size: this setting is required"),
        ({"augment": ["flip", {"op": "flip", "p": 2}]}, r"^augment\[1\]\.p: want a number from 0"),
        ({"augment": [{"op": "flop"}]}, r'^augment\[0\]\.op: .*did you mean "flip"'),
        ({"augment": [{**CROP_AND_FLIP[0], "scale": [1, 0.5]}]}, r"\.scale: .* lower one first"),
        ({"fields": {"x": {"as": "image", "offset": 1}}}, r"^fields\.x\.offset: unknown setting"),
        ({"fields": {"x": {"as": "bytes"}}}, r"^fields\.x\.from: this setting is required"),
        ({"fields": {"x": {"from": "clss", "as": "int"}}}, "comes from clss, .* only: jpg, cls"),
    ],
)
def test_a_bad_setting(daemon, shard, settings, message):
    assert re.search(message, refusal(daemon, **{"source": str(shard), **settings}))


def test_python_raises_the_daemons_message(daemon, shard):
    with pytest.raises(echod.Error, match='did you mean "batch_size"'):
        daemon.loader(source=shard, batch_sise=2)
    with pytest.raises(echod.Error, match=r"echo\.factor: want a number"):
        daemon.loader(source=shard, batch_size=2, echo=100)
    with pytest.raises(echod.Error, match='no stream is named "trian"'):
        daemon.loader("trian")
    with pytest.raises(echod.Error, match="plain JSON"):
        daemon.loader(source=shard, augment=[print])


def test_no_daemon(tmp_path):
    with pytest.raises(
        echod.Error, match=f"no daemon is running at {tmp_path}/data.sock.*start one"
    ):
        echod.Loader("train", runtime_dir=tmp_path)
