"""Shards on servers: the same batches as from disk, however the server behaves."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import echod
from harness import CROP_AND_FLIP, Daemon, digests, tool
from servers import certificate, free_port, nginx, running, scripted

SETTINGS = {
    "order": "shards",
    "batch_size": 8,
    "epoch_steps": 20,
    "augment": CROP_AND_FLIP,
    "echo": 1.5,
}
SHARDS = "/part-{0000..0002}.tar"
KEYS = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "se/cret+1",
    "AWS_REGION": "eu-west-9",
}


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(scope="module")
def root(small):
    return Path(small).parent


@pytest.fixture(scope="module")
def wanted(small):
    with Daemon() as daemon:
        return digests(daemon.loader(source=small, **SETTINGS), 60)


def batches_from(source, env=None, **settings):
    with Daemon(env=env) as daemon:
        return digests(daemon.loader(source=source, **SETTINGS, **settings), 60)


def test_nginx(root, tmp_path, wanted):
    with nginx(root, tmp_path) as url:
        assert batches_from(url + SHARDS) == wanted
    tls = certificate(tmp_path)
    with nginx(root.parent, tmp_path, tls) as url:
        shards, amazon = f"/{root.name}{SHARDS}", {"AWS_CA_BUNDLE": str(tls[0])}
        assert batches_from(url + shards, {"CURL_CA_BUNDLE": str(tls[0])}) == wanted
        assert batches_from("s3:/" + shards, {**amazon, "AWS_ENDPOINT_URL": url}) == wanted
        with pytest.raises(echod.Error, match="certificate"):
            batches_from(url + shards, amazon)


def stall(request):
    if request.name == "part-0001.tar" and request.nth == 2:
        request.send_file(70_000)
        request.server.over.wait()
    else:
        request.send_file()


def redirect(request):
    if request.path.startswith("/part"):
        request.answer(302, Location="/moved" + request.path)
    else:
        request.send_file(100_001)


def unsized(request):
    request.answer(200)
    request.wfile.write(Path(request.server.root, request.name).read_bytes())


@pytest.mark.parametrize(
    "behave",
    [
        pytest.param(lambda request: request.send_file(33_333), id="drops"),
        pytest.param(lambda r: r.send_file(50_000 * r.nth, ranges=False), id="ignores Range"),
        pytest.param(lambda r: r.answer(503) if r.nth % 5 else r.send_file(150_000), id="503"),
        stall,
        redirect,
        unsized,
    ],
)
def test_a_bad_server_changes_no_batch(root, wanted, behave):
    with scripted(root, behave) as server:
        assert batches_from(server.url + SHARDS) == wanted


def test_the_first_batch_needs_no_whole_shard(daemon, root, wanted):
    rest_may_come = threading.Event()

    def hold_back(request):
        if not request.name.endswith(".tar"):
            return request.answer(404)
        rest = request.send_file(Path(root, request.name).stat().st_size * 3 // 4)
        rest_may_come.wait(60)
        request.wfile.write(rest)

    with scripted(root, hold_back) as server:
        loader = daemon.loader(source=server.url + SHARDS, **SETTINGS)
        first = digests(loader, 1)
        assert "silent" not in daemon.log
        rest_may_come.set()
        assert first + digests(loader, 59) == wanted


@pytest.mark.parametrize(
    ("behave", "cause"),
    [
        (lambda request: request.answer(404), "HTTP 404"),
        (lambda request: request.answer(403), "HTTP 403"),
        (
            lambda request: request.send_file(50_000, ETag=f'"{request.nth}"'),
            "changed on the server",
        ),
        (lambda request: request.answer(302, Location=request.path), "more than 10 times"),
        (
            lambda request: request.answer(
                302, Location=f"file://{request.server.root}/{request.name}"
            ),
            "other than HTTP",
        ),
    ],
)
def test_a_failure_names_the_url(root, behave, cause):
    with (
        scripted(root, lambda r: behave(r) if "0002" in r.name else r.send_file()) as server,
        pytest.raises(echod.Error, match=f"{server.url}/part-0002.tar: .*{cause}"),
    ):
        batches_from(server.url + SHARDS)


def test_credentials_are_sent_but_never_shown(daemon, root):
    with (
        scripted(
            root, lambda r: r.answer(403) if "0002" in r.name else r.send_file(99_999)
        ) as mirror,
        scripted(
            root, lambda r: r.answer(307, Location=f"{mirror.url}/{r.name}?s=SECRET")
        ) as server,
    ):
        url = server.url.replace("//", "//me:SECRET@") + SHARDS + "?token=SECRET"
        shown = [daemon.put("s", source=url, headers={"X-Key": "SECRET"}, **SETTINGS)]
        shown += [
            daemon.put(
                "p", source=[f"pipe:A=SECRET cat {root}/part-0000.tar # SECRET"] * 2, **SETTINGS
            )
        ]
        loader = daemon.loader("s")
        with pytest.raises(echod.Error, match="403") as failure:
            digests(loader, 60)
        shown += [daemon.call("GET", "/v1/streams"), daemon.stats("s"), loader.state_dict()]
    assert "SECRET" not in json.dumps(shown) + daemon.log + str(failure.value)
    assert all(
        headers["X-Key"] == "SECRET" and headers["Authorization"] for _, headers in server.requests
    )
    assert not any(headers["X-Key"] or headers["Authorization"] for _, headers in mirror.requests)
    assert (
        "<hidden>"
        in daemon.curl("/v1/streams/s", "-X", "PUT", body=shown[0])[1]["error"]["message"]
    )


def test_s3_requests_are_signed_as_botocore_signs_them(root, wanted):
    def check_signature(request):
        given = request.headers["Authorization"] or "SignedHeaders=host,"
        names = given.split("SignedHeaders=")[1].split(",")[0].split(";")
        same = AWSRequest(
            "GET", request.server.url + request.path, {n: request.headers[n] for n in names}
        )
        same.context["timestamp"] = request.headers["X-Amz-Date"] or "0"
        signer = S3SigV4Auth(Credentials("tester", "se/cret+1"), "s3", "eu-west-9")
        signature = signer.signature(
            signer.string_to_sign(same, signer.canonical_request(same)), same
        )
        valid = given.endswith(signature) and "x-amz-security-token" in names
        valid &= request.path.startswith("/bucket/a%20b%2Bc/part")
        request.send_file(200_000) if valid else request.answer(403)

    with scripted(root, check_signature) as server:
        endpoint = {"AWS_ENDPOINT_URL_S3": server.url, "AWS_ACCESS_KEY_ID": ""}
        source = "s3://bucket/a b+c" + SHARDS
        assert batches_from(source, {**endpoint, **KEYS, "AWS_SESSION_TOKEN": "t"}) == wanted
        with pytest.raises(echod.Error, match=r"s3://bucket/.*403.*no AWS_ACCESS_KEY_ID"):
            batches_from(source, endpoint)


def test_a_real_s3_server(root, tmp_path, wanted):
    rclone = tool("rclone")
    if b" s3 " not in subprocess.run([rclone, "serve", "-h"], capture_output=True).stdout:
        pytest.skip("needs rclone 1.65 or later")
    shutil.copytree(root, tmp_path / "bucket/a b")
    port = free_port()
    command = [
        rclone,
        "serve",
        "s3",
        "--auth-key",
        "tester,se/cret+1",
        "--addr",
        f"127.0.0.1:{port}",
    ]
    with running([*command, tmp_path], port):
        env = {**KEYS, "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}"}
        assert batches_from("s3://bucket/a b" + SHARDS, env) == wanted
        with pytest.raises(echod.Error, match="403"):
            batches_from("s3://bucket/a b" + SHARDS, {**env, "AWS_SECRET_ACCESS_KEY": "wrong"})
