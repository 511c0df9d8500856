"""Each rule of access, with a case that it refuses and one that it allows."""

import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

import echod
from formats import write_coco
from harness import Daemon, as_user, jpeg, labelled, write_shard
from servers import certificate, scripted

ALICE, BOB = 61001, 61002
as_root = pytest.mark.skipif(os.geteuid(), reason="only root can act as other users")
LABELS = {"batch_size": 2, "fields": {"label": {"as": "int"}}}


@pytest.fixture
def top():
    """Has the folders `open`, which is allowed, and `open-not`, each with a shard."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        for name in ("open", "open-not"):
            Path(folder, name).mkdir()
            write_shard(Path(folder, name, "a.tar"), labelled(8, (8, 8)))
        yield Path(folder)


def start(top, *allow, **config):
    streams = {"common": {"source": f"{top}/open-not/a.tar", **LABELS}}
    config = {
        "listen": "127.0.0.1:0",
        "allow": [f"{top}/open", *allow],
        "streams": streams,
        **config,
    }
    if not os.geteuid():
        config["group"] = "root"
    (top / "config.json").write_text(json.dumps(config))
    return Daemon(
        "--config", top / "config.json", folder=top / "run", env={"no_proxy": "127.0.0.1"}
    )


@pytest.fixture
def host(top):
    with start(top) as daemon:
        yield daemon


def bearer(token):
    return "-H", f"Authorization: Bearer {token}"


def put_over_tcp(host, source, **settings):
    body = {"source": source if isinstance(source, list) else str(source), **LABELS, **settings}
    return host.curl("/v1/streams/s", "-X", "PUT", *bearer(host.token), body=body, tcp=True)


def test_tcp_is_off_unless_asked_for(daemon):
    assert "listening on" not in daemon.log
    assert daemon.curl("/v1/tickets", "-X", "POST")[0] == 409


def test_tcp_needs_the_token(host):
    for flags in [
        (),
        bearer(""),
        bearer("0" * 64),
        bearer(host.token[:-1]),
        bearer(host.token + "0"),
    ]:
        for path in ("/v1/status", "/v1/streams/common/stats", "/v1/nothing"):
            assert host.curl(path, *flags, tcp=True)[0] == 401
    assert host.curl("/v1/status", *bearer(host.token), tcp=True)[0] == 200
    assert host.curl("/healthz", tcp=True)[0] == 200
    assert host.token not in host.log
    assert (host.folder / "token").stat().st_mode & 0o777 == 0o600


def test_tls(top):
    files = certificate(top)
    with start(top, tls_certificate="certificate.pem", tls_key="key.pem") as host:
        assert (
            host.curl("/v1/status", "--cacert", files[0], *bearer(host.token), tcp=True)[0] == 200
        )
        plain = ["curl", "-s", "--noproxy", "*", host.url.replace("https", "http") + "/healthz"]
        assert subprocess.run(plain).returncode


def test_sources_lie_under_the_allow_list(host, top):
    (top / "open/link.tar").symlink_to(top / "open-not/a.tar")
    (top / "open/own-link.tar").symlink_to(top / "open/a.tar")
    (top / "open/door").symlink_to(top / "open-not")
    outside = ["open-not/a.tar", "open-not/missing.tar", "open/../open-not/a.tar", "open/link.tar"]
    outside += [
        "open/door/a.tar",
        "open/d*/*.tar",
        "{open,open-not}/a.tar",
        "open",
        "open/no/../../x",
    ]
    for source in [*(f"{top}/{path}" for path in outside), f"pipe:cat {top}/open/a.tar"]:
        status, reply = put_over_tcp(host, source, epoch_steps=1)
        assert (status, reply["error"]["code"]) == (403, "forbidden"), source
    for source in ("open/a.tar", "open/own-link.tar", "open-not/../open/a.tar"):
        assert put_over_tcp(host, top / source)[0] < 300
    host.put("any", source=f"pipe:cat {top}/open-not/a.tar", epoch_steps=1, **LABELS)


def test_links_in_folders_and_paths_in_annotations(host, top):
    (top / "open-not/a.jpg").write_bytes(jpeg(0))
    path, _ = write_coco(top / "open")
    images = {"fields": None, "augment": "imagenet", "batch_size": 1}
    assert put_over_tcp(host, path, **images)[0] == 201
    assert put_over_tcp(host, top / "open/train2017", **images)[0] == 200
    text = path.read_text()
    for name in ("../../open-not/a.jpg", f"{top}/open-not/a.jpg"):
        path.write_text(text.replace("\\u00e95.png", name))
        assert put_over_tcp(host, path, **images)[0] == 403
    (top / "open/train2017/link.jpg").symlink_to(top / "open-not/a.jpg")
    assert put_over_tcp(host, top / "open/train2017", **images)[0] == 403


def test_a_link_that_is_put_in_later(host, top):
    assert put_over_tcp(host, top / "open/a.tar")[0] == 201
    (top / "open/a.tar").unlink()
    (top / "open/a.tar").symlink_to(top / "open-not/a.tar")
    assert host.curl("/v1/streams/s/preview")[0] == 403
    with pytest.raises(echod.Error, match='"allow"'):
        next(host.loader("s"))


def test_urls_and_redirects(top):
    def behave(request):
        target = request.path.partition("?to=")[2]
        request.answer(302, Location=target) if target else request.send_file()

    with (
        scripted(top / "open", behave) as server,
        scripted(top / "open") as other,
        start(top, server.url + "/ok") as host,
    ):
        for path in ("/ok/a.tar", "/ok/a.tar?to=/ok/b/a.tar"):
            assert put_over_tcp(host, server.url + path, epoch_steps=1)[0] < 300
        refused = [
            "/a.tar",
            "/okay/a.tar",
            "/ok/../a.tar",
            "/ok/%2e%2e/a.tar",
            "/ok/a.tar?to=/a.tar",
        ]
        refused += [f"/ok/a.tar?to={other.url}/ok/a.tar"]
        for url in [*(server.url + path for path in refused), other.url + "/ok/a.tar"]:
            assert put_over_tcp(host, url, epoch_steps=1)[0] == 403, url
        assert not other.requests


@as_root
def test_only_the_group_may_connect(host):
    def attach():
        return len(next(host.loader("common")).ids)

    assert as_user(ALICE, attach) == 2
    assert "Permission denied" in as_user(ALICE, attach, group=ALICE)


@as_root
def test_streams_belong_to_their_makers(host, top):
    settings = {"source": f"{top}/open/a.tar", **LABELS}
    assert (
        host.curl("/v1/streams/x", "-X", "PUT", body={"source": f"{top}/open-not"}, user=ALICE)[0]
        == 403
    )
    changes = [("PUT", "", {**settings, "seed": 1}), ("PATCH", "", {"read_limit": 9999})]
    changes += [("POST", "/echo", {"factor": 2}), ("DELETE", "", None)]
    for shared in (False, True):
        for allowed in ({"user": ALICE}, {}, {"tcp": True}):
            body = {**settings, "shared": shared}
            assert host.curl("/v1/streams/a", "-X", "PUT", body=body, user=ALICE)[0] == 201
            assert host.curl("/v1/streams/a/preview", user=BOB)[0] == (200 if shared else 403)
            attached = as_user(BOB, lambda: next(host.loader("a")).step)
            assert attached == 0 if shared else 'isn\'t "shared"' in attached
            assert (
                as_user(ALICE, lambda: next(host.loader("a")).step) == next(host.loader("a")).step
            )
            for method, part, change in changes:
                call = f"/v1/streams/a{part}", "-X", method, *bearer(host.token)
                assert host.curl(*call, body=change, user=BOB)[0] == 403
                assert host.curl(*call, body=change, **allowed)[0] == 200


@as_root
def test_users_retune_only_their_own_jobs_on_a_shared_stream(host):
    def retune_own():
        loader = host.loader("common", job="same name")
        loader.retune(3)
        return sorted(job["factor"] for job in loader.stats()["jobs"])

    with host.loader("common", job="same name") as mine:
        assert as_user(BOB, retune_own) == [1, 3]
        assert (
            host.curl("/v1/streams/common/echo", body={"factor": 2, "job": mine.job}, user=BOB)[0]
            == 403
        )


@as_root
def test_a_ticket_carries_its_users_rights_and_no_more(host, top):
    host.put("private", source=f"{top}/open/a.tar", **LABELS)
    ticket = host.curl("/v1/tickets", "-X", "POST", user=ALICE)[1]
    assert ticket["url"] == f"{host.url}/#token={ticket['token']}"
    calls = {"/v1/streams/common/preview": 200, "/v1/streams/private/preview": 403}
    assert {path: host.curl(path, *bearer(ticket["token"]), tcp=True)[0] for path in calls} == calls
    assert host.curl("/v1/tickets", "-X", "POST", *bearer(ticket["token"]), tcp=True)[0] == 403


def test_connections_and_request_time_are_bounded(host):
    address = "127.0.0.1", int(host.url.rpartition(":")[2])
    held = [socket.create_connection(address) for _ in range(201)]
    held[-1].settimeout(10)
    assert held[-1].recv(1) == b""
    assert host.curl("/healthz")[0] == 200
    slow = held[0]
    for other in held[1:]:
        other.close()
    slow.sendall(b"GET /healthz HTTP/1.1\r\nX: ")
    slow.settimeout(1)
    for _ in range(60):
        try:
            slow.sendall(b"x")
            if slow.recv(1) == b"":
                break
        except TimeoutError:
            continue
        except ConnectionError:
            break
    else:
        pytest.fail("a request may trickle in for ever")
    slow.close()
    assert host.curl("/healthz", tcp=True)[0] == 200
