"""Input past each stated limit. A case prepares it, and returns what is refused and the words."""

import io
import os
import socket
import struct
import tarfile
import zlib

import echod
from formats import tfrecord_header
from harness import Daemon, encode, labelled, picture, write_shard

ATTACH, WELCOME = 1, 64


def evaluate(daemon, folder, members, **settings):
    source = write_shard(folder / "a.tar", [("k", members)])
    return lambda: list(daemon.loader(source=source, mode="eval", on_error="fail", **settings))


def request(daemon, body):
    def send():
        status, reply = daemon.curl("/v1/streams/s", "-X", "PUT", body=body)
        assert 400 <= status < 500, reply
        raise echod.Error(reply["error"]["message"])

    return send


def small_source(folder):
    return write_shard(folder / "small.tar", labelled(4, (8, 8)))


def jpeg_pixels(daemon, folder, stack):
    data = bytearray(encode(picture(0, (8, 8))))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 13378, 13378)
    return evaluate(daemon, folder, {"jpg": bytes(data)}), "limit of 178956970 pixels"


def png_pixels(daemon, folder, stack):
    data = bytearray(encode(picture(0, (8, 8)), "PNG"))
    struct.pack_into(">II", data, 16, 2**31 - 1, 2**31 - 1)
    return evaluate(daemon, folder, {"png": bytes(data)}), "limit of 178956970 pixels"


def progressive_scans(daemon, folder, stack):
    data = encode(picture(0, (256, 256)), progressive=True)
    last_scan = data[data.rindex(b"\xff\xda") : -2]
    return evaluate(
        daemon, folder, {"jpg": data[:-2] + last_scan * 600 + data[-2:]}
    ), "more than 500 scans"


def sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def tar_sample_bytes(daemon, folder, stack):
    member = tarfile.TarInfo("k.jpg")
    member.size = 2**30 + 512
    path = sparse(folder / "a.tar", member.tobuf(), member.size + 2048)
    return lambda: daemon.loader(source=path), "1(.0)? GiB"


def tfrecord_bytes(daemon, folder, stack):
    path = sparse(folder / "a.tfrecord", tfrecord_header(2**30 + 1), 2**30 + 17)
    return lambda: daemon.loader(source=path), "1(.0)? GiB"


def file_bytes(daemon, folder, stack):
    sparse(folder / "a.jpg", b"\xff\xd8\xff", 2**30 + 1)
    return lambda: daemon.loader(source=folder), "1(.0)? GiB"


def unpacked_bytes(daemon, folder, stack):
    packer, packed = zlib.compressobj(1, wbits=31), io.BytesIO()
    for _ in range(260):
        packed.write(packer.compress(bytes(2**20)))
    fields = {"data": {"from": "bin", "as": "bytes"}}
    members = {"bin.gz": packed.getvalue() + packer.flush()}
    return evaluate(daemon, folder, members, fields=fields), "unpacks to more than the limit of 256"


def json_member_bytes(daemon, folder, stack):
    fields = {"label": {"from": "json.a", "as": "int"}}
    members = {"json": b'{"a": 1}' + b" " * 2**24}
    return evaluate(daemon, folder, members, fields=fields), "limit of 16"


def pattern_shards(daemon, folder, stack):
    return request(
        daemon, {"source": f"{folder}/{{0..999999999999}}.tar"}
    ), "more than 1000000 files"


def pattern_bytes(daemon, folder, stack):
    return request(
        daemon, {"source": f"{folder}/{{0..999999}}" + "/x" * 1900}
    ), "names take more than 256"


def pattern_braces(daemon, folder, stack):
    return request(
        daemon, {"source": f"{folder}/" + "{" * 1000 + "a,b" + "}" * 1000}
    ), "more than 64 pairs"


def batch_rows(daemon, folder, stack):
    return request(
        daemon, {"source": small_source(folder), "batch_size": 65537}
    ), "batch_size: .*65536"


def batch_bytes(daemon, folder, stack):
    augment = [{"op": "resize", "size": 16384}]
    settings = {
        "source": small_source(folder),
        "batch_size": 65536,
        "mode": "eval",
        "augment": augment,
    }
    return request(daemon, settings), "batch_size: a trainer needs room for 3 batches"


def request_bytes(daemon, folder, stack):
    return request(daemon, b" " * (2**24 + 1)), "the limit is 16"


def request_nesting(daemon, folder, stack):
    return request(daemon, b"[" * 10**6), "maximum parsing depth"


def state_bytes(daemon, folder, stack):
    loader = stack.enter_context(daemon.loader(source=small_source(folder), batch_size=1))
    state = {**loader.state_dict(), "more": "x" * 2**24}
    return lambda: loader.load_state_dict(state), "limit of 16"


def streams(daemon, folder, stack):
    def make(i):
        echod._api.request(str(daemon.folder), "PUT", f"/v1/streams/s{i}", settings)

    settings = {"source": small_source(folder), "batch_size": 1}
    for i in range(1024):
        make(i)
    return lambda: make(1024), "limit of 1024 streams"


def trainers(daemon, folder, stack):
    daemon.put("s", source=small_source(folder), batch_size=1)
    for _ in range(1024):
        connection = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        connection.connect(str(daemon.folder / "data.sock"))
        connection.send(struct.pack("5I128s", ATTACH, 1, 0, 0, 1, b"s"))
        while struct.unpack_from("I", connection.recv(4096))[0] != WELCOME:
            pass
    return lambda: daemon.loader("s"), "limit of 1024 trainers"


CASES = [
    *(jpeg_pixels, png_pixels, progressive_scans, tar_sample_bytes, tfrecord_bytes, file_bytes),
    json_member_bytes,
    *(unpacked_bytes, pattern_shards, pattern_bytes, pattern_braces, batch_rows, batch_bytes),
    *(request_bytes, request_nesting, state_bytes, streams, trainers),
]


def unsaved_daemon(**options):
    """With --exit-with it doesn't write all its streams to disk for each new one."""
    return Daemon("--exit-with", os.getpid(), **options)
